package protocol

import "time"

// RouteRenew takes an operator's certificate, and answers with a Renewal of it.
const RouteRenew = "/v1/operator/renew"

// Certificate says when one ends.
type Certificate struct {
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
	// ID is the SHA-256 of one in a control plane's kubeconfig, in hex.
	ID string `json:"id,omitempty"`
}

// MaxCertificates is the most that a Report may list.
const MaxCertificates = 32

// Renewal is the caller's certificate with new dates, as PEM.
type Renewal struct {
	Certificate string `json:"certificate"`
}

// KubeletFile is among the Secrets that answer a KubeletCSR.
const KubeletFile = "kubelet.crt"
