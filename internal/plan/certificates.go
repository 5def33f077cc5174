package plan

import (
	"crypto/sha1"
	"encoding/asn1"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"strconv"
	"strings"
)

// certificate is one in DER. A string, so that it can be compared.
type certificate string

// parseCertificates finds the certificates in PEM text, however its lines end and its files were joined. It leaves
// out the damaged ones, since Java and OpenSSL refuse a whole store for one.
func parseCertificates(text string) (found []certificate) {
	for _, block := range strings.Split(text, "-----BEGIN CERTIFICATE-----")[1:] {
		encoded, _, _ := strings.Cut(block, "-----END")
		der, err := base64.StdEncoding.DecodeString(encoded) // which skips line ends
		if err != nil {
			der, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(encoded), ""))
		}
		// Only its outline is checked: Go refuses some that others accept, and parsing a whole bundle is slow.
		var outline asn1.RawValue
		if rest, malformed := asn1.Unmarshal(der, &outline); err == nil && malformed == nil && len(rest) == 0 && outline.Tag == asn1.TagSequence {
			found = append(found, certificate(der))
		}
	}
	return found
}

func pemBundle(certificates []certificate) string {
	var bundle strings.Builder
	for _, c := range certificates {
		_ = pem.Encode(&bundle, &pem.Block{Type: "CERTIFICATE", Bytes: []byte(c)})
	}
	return bundle.String()
}

// javaStore is a trust store in the JKS format, which every JVM reads without a password.
func javaStore(certificates []certificate) string {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	order := binary.BigEndian
	withName := func(store []byte, name string) []byte {
		return append(order.AppendUint16(store, uint16(len(name))), name...)
	}
	store := make([]byte, 0, 2048*len(certificates))
	store = order.AppendUint32(order.AppendUint32(order.AppendUint32(store, magic), version), uint32(len(certificates)))
	for i, c := range certificates {
		store = withName(order.AppendUint32(store, trustedCertificate), "host-"+strconv.Itoa(i))
		store = withName(order.AppendUint64(store, 0), "X.509") // after the date on which it was added
		store = append(order.AppendUint32(store, uint32(len(c))), c...)
	}
	// The format's checksum begins with the customary password, in UTF-16, and a fixed phrase.
	sum := sha1.New()
	sum.Write([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t" + "Mighty Aphrodite"))
	sum.Write(store)
	return string(sum.Sum(store))
}

// browserPolicy adds to the roots that Chromium, from version 132, brings itself.
func browserPolicy(certificates []certificate) string {
	var policy struct{ CACertificates [][]byte }
	for _, c := range certificates {
		policy.CACertificates = append(policy.CACertificates, []byte(c))
	}
	text, _ := json.Marshal(policy)
	return string(text)
}
