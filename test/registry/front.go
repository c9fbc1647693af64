package registry

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// Limits are those that hosted registries put on manifests. The zero value has none.
type Limits struct {
	// Types, if any, are the starts of the media types and artifact types that are known.
	Types  []string
	Layers int
	Bytes  int
}

var standardTypes = []string{"application/vnd.oci.", "application/vnd.docker."}

// The limits of some registries, as their users report them.
var (
	GitLab = Limits{Types: append([]string{"application/vnd.dev.cosign.", "application/vnd.cncf.helm.", "application/octet-stream"}, standardTypes...), Bytes: 256_000}
	ECR    = Limits{Layers: 500}
	// Strictest has all of those, and does not know cosign's types either.
	Strictest = Limits{Types: standardTypes, Layers: 500, Bytes: 256_000}
)

// Limit moves Host to a front that refuses manifests beyond the limits, and passes all else on.
func (r *Registry) Limit(l Limits) {
	ca, err := os.ReadFile(r.CAFile)
	must(r.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: r.Host})
	proxy.Transport, proxy.ErrorLog = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 16}, log.New(io.Discard, "", 0)
	r.Host = r.serveTLS(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPut && strings.Contains(req.URL.Path, "/manifests/") {
			data, _ := io.ReadAll(req.Body) // The registry refuses half a manifest.
			if status, reason := l.judge(data); status != 0 {
				http.Error(w, `{"errors":[`+reason+`]}`, status)
				return
			}
			req.Body = io.NopCloser(bytes.NewReader(data))
		}
		proxy.ServeHTTP(w, req)
	}))
}

// judge answers in the words of the registry that has each limit.
func (l Limits) judge(data []byte) (status int, reason string) {
	const invalid = `{"code":"MANIFEST_INVALID","message":"manifest invalid","detail":%q}`
	var m struct {
		v1.Manifest
		Manifests []v1.Descriptor
	}
	if l.Bytes > 0 && len(data) > l.Bytes || json.Unmarshal(data, &m) != nil {
		return http.StatusBadRequest, fmt.Sprintf(invalid, "http: request body too large")
	}
	if l.Layers > 0 && len(m.Layers) > l.Layers {
		return http.StatusMethodNotAllowed,
			`{"code":"UNSUPPORTED","message":"Invalid parameter at 'ImageManifest' failed to satisfy constraint: 'Limit on number of layers per image exceeded'"}`
	}
	types := []string{m.ArtifactType, m.Config.MediaType}
	for _, d := range append(m.Layers, m.Manifests...) {
		types = append(types, d.MediaType, d.ArtifactType)
	}
	for _, name := range types {
		known := name == "" || l.Types == nil
		for _, start := range l.Types {
			known = known || strings.HasPrefix(name, start)
		}
		if !known {
			return http.StatusBadRequest, fmt.Sprintf(invalid, "unknown media type: "+name)
		}
	}
	return 0, ""
}

// serveTLS serves on loopback with the registry's certificate until the test ends, and returns the address.
func (r *Registry) serveTLS(handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{r.certificate}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	r.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}
