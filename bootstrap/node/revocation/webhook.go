package revocation

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/kiln/kiln/bootstrap/node/kubeadm"
)

// WebhookAddress is where the API server asks about a request that it has found to be revoked.
const WebhookAddress = "127.0.0.1:7446"

const reason = "its certificate has been revoked"

const denial = `{"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
"status": {"allowed": false, "denied": true, "reason": "` + reason + `"}}`

// Deny answers every review. Without it the request is refused all the same, but as an internal error.
func Deny(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, denial) // The API server refuses without it, too.
}

// Serve shows the API server's own certificate, so that no pod on the host's network can answer in its place.
func Serve(ctx context.Context) error {
	listener, err := net.Listen("tcp", WebhookAddress)
	if err != nil {
		return err
	}
	server := http.Server{
		Handler: http.HandlerFunc(Deny), ReadTimeout: 10 * time.Second, ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(kubeadm.PKIDir+"/apiserver.crt", kubeadm.PKIDir+"/apiserver.key")
			return &pair, err
		}},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	return server.ServeTLS(listener, "", "")
}
