package oci

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// guard is below every request to a registry, its token service and its blob store. It ends those that stall.
type guard struct {
	inner    *http.Transport
	insecure bool
	stall    atomic.Int64 // a time.Duration
}

func newGuard(rootCAs *x509.CertPool, insecure bool, stall time.Duration) *guard {
	// This transport speaks HTTP/1.1 only. With HTTP/2, a retry would share the connection that stalled.
	g := &guard{insecure: insecure, inner: &http.Transport{
		Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: parallelDownloads, IdleConnTimeout: stall, TLSHandshakeTimeout: 2 * stall,
		TLSClientConfig: &tls.Config{RootCAs: rootCAs, InsecureSkipVerify: insecure}, // as registries.conf defines it
	}}
	g.stall.Store(int64(stall))
	return g
}

// RoundTrip also refuses plain HTTP, which the library would allow on any private network.
func (g *guard) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme == "http" && !g.insecure && !onLoopback(request.URL.Host) {
		return nil, fmt.Errorf("%s does not use HTTPS; mark it insecure in registries.conf if that is meant", request.URL.Host)
	}
	stall := time.Duration(g.stall.Load())
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(stall, func() { cancel(stalledFor(stall)) })
	response, err := g.inner.RoundTrip(request.WithContext(ctx))
	timer.Stop()
	if err != nil {
		cancel(err)
		return nil, context.Cause(ctx)
	}
	response.Body = &guardedBody{ReadCloser: response.Body, timer: timer, stall: stall, cause: func() error { return context.Cause(ctx) }, cancel: cancel}
	if code := response.StatusCode; code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || code >= 500 && code != http.StatusNotImplemented {
		defer response.Body.Close()
		return nil, &busyError{answer: transport.CheckError(response), retryAfter: retryAfter(response.Header.Get("Retry-After"))}
	}
	return response, nil
}

func retryAfter(header string) time.Duration {
	if date, err := http.ParseTime(header); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseInt(header, 10, 32)
	return time.Duration(seconds) * time.Second
}

// guardedBody times each read alone, so that a slow disk is not taken for a stall.
type guardedBody struct {
	io.ReadCloser
	timer  *time.Timer
	stall  time.Duration
	cause  func() error
	cancel context.CancelCauseFunc
}

func (b *guardedBody) Read(buffer []byte) (int, error) {
	b.timer.Reset(b.stall)
	n, err := b.ReadCloser.Read(buffer)
	b.timer.Stop()
	if err != nil && b.cause() != nil {
		return n, b.cause()
	}
	return n, err
}

func (b *guardedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

// checkRedirect keeps a registry from aiming a request at a private address, as the library does for its own.
func checkRedirect(request *http.Request, via []*http.Request) error {
	const maxRedirects = 10
	target := request.URL.Hostname()
	if ip := net.ParseIP(target); target != via[0].URL.Hostname() && ip != nil && (ip.IsPrivate() || !ip.IsGlobalUnicast()) {
		return fmt.Errorf("the registry redirects to the private address %s", target)
	}
	if len(via) >= maxRedirects {
		return errors.New("the registry redirects without end")
	}
	return nil
}

func onLoopback(host string) bool {
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}
