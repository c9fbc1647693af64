package protocol

import "time"

// MaxAccess is the longest that a kubeconfig lasts.
const MaxAccess = 366 * 24 * time.Hour

// AccessRequest asks for a certificate for the cluster: the Person's, or else the operator's own as an administrator.
type AccessRequest struct {
	Person
	// CSR is PEM. Only its key is used.
	CSR     string `json:"csr"`
	Seconds int64  `json:"seconds"`
}

// Access is all of a kubeconfig but the key.
type Access struct {
	Cluster string `json:"cluster"`
	// User is the one that the certificate names.
	User string `json:"user,omitempty"`
	// Server is the API's URL.
	Server string `json:"server"`
	// ServerName, if set, is the name to ask the server for.
	ServerName string `json:"serverName,omitempty"`
	// CA and Certificate are PEM.
	CA          string    `json:"ca"`
	Certificate string    `json:"certificate"`
	Expires     time.Time `json:"expires"`
}

// NodeRequest names the node to approve, revoke or read the log of.
type NodeRequest struct {
	Name string `json:"name"`
	// Key is the start of an Applicant's, to choose among several of one name.
	Key string `json:"key,omitempty"`
	// Forgotten revokes a name that is no longer a node's.
	Forgotten bool `json:"forgotten,omitempty"`
}

// Approval lets one machine in, once.
type Approval struct {
	Name string `json:"name"`
	// Key is empty when no machine was waiting: the first of that name gets in.
	Key     string    `json:"key,omitempty"`
	Expires time.Time `json:"expires"`
}

// Log is the tail of a node's log.
type Log struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Applied names the manifest settings that were changed.
type Applied struct {
	Changed []string `json:"changed"`
}

// Credentials says which enrolment credentials work.
type Credentials struct {
	// Generation is the newest. All up to it work, but for Expiries.
	Generation uint64   `json:"generation"`
	Expiries   []Expiry `json:"expiries"`
	// Kubeconfigs are those that have not expired.
	Kubeconfigs []Kubeconfig `json:"kubeconfigs,omitempty"`
}

// Expiry ends some credentials. It holds for one Operator's certificates, or
// else for enrolment credentials.
type Expiry struct {
	Operator string `json:"operator,omitempty"`
	// Generation and all before it are meant.
	Generation uint64 `json:"generation,omitempty"`
	// Role or Node, if set, narrows it to the credentials rendered for them.
	Role string    `json:"role,omitempty"`
	Node string    `json:"node,omitempty"`
	At   time.Time `json:"at"`
}

// ExpireRequest adds an Expiry, for the newest generation and all before it.
type ExpireRequest struct {
	Operator string `json:"operator,omitempty"`
	Role     string `json:"role,omitempty"`
	Node     string `json:"node,omitempty"`
	// Seconds from now. Zero revokes.
	Seconds int64 `json:"seconds"`
}

// RotateRequest starts a new generation of enrolment credentials.
type RotateRequest struct {
	// OverlapSeconds is how long the earlier ones keep working.
	OverlapSeconds int64 `json:"overlapSeconds"`
}

// RenderKey makes the enrolment credentials of one generation.
type RenderKey struct {
	Generation uint64 `json:"generation"`
	Key        []byte `json:"key"`
}

// RejoinRequest readmits a member of the rendezvous that has lost its data.
type RejoinRequest struct {
	PeerURL string `json:"peerURL"`
}
