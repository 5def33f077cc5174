package lab

import (
	"fmt"
	"os"
	"testing"
)

// ForbidNetworkNamespaces sets the limit that hardened clusters have, in a user namespace around the product.
func (w *World) ForbidNetworkNamespaces() {
	w.TB.Helper()
	w.Wrapper = []string{"unshare", "--map-root-user", "sh", "-c", fmt.Sprintf(
		`echo 0 > /proc/sys/user/max_net_namespaces && exec unshare --map-user=%d --map-group=%d "$@"`, os.Getuid(), os.Getgid()), "sh"}
	Need(w.TB, w.Command(append(w.Wrapper, "true")...).Result().Code == 0, "a user namespace")
}

// OnFences runs test on each engine, and on Apptainer where there are no network namespaces.
func OnFences(t *testing.T, test func(t *testing.T, w *World)) {
	OnEngines(t, test)
	t.Run("no namespace", func(t *testing.T) {
		t.Parallel()
		w := New(t, "apptainer")
		w.ForbidNetworkNamespaces()
		test(t, w)
	})
}
