package manifests

import (
	"cmp"
	"slices"
)

// APIServer adjusts kube-apiserver.
type APIServer struct {
	Component
	// Files are for flags in args. Each is /etc/kubernetes/pki/kiln/files/NAME to the API server and the controller manager.
	Files map[string]Secret `json:"files,omitempty"`
	// AuthorizationModes are asked in turn: Node and RBAC, the default, with Webhook or ABAC among them.
	AuthorizationModes []string `json:"authorizationModes,omitempty"`
	// CertSANs are further names and addresses for the certificate that the cluster's CA signs.
	CertSANs []string `json:"certSANs,omitempty"`
	// Certificates are your own, served to clients that ask for their names.
	Certificates []NamedCertificate `json:"certificates,omitempty"`
	Audit        Audit              `json:"audit,omitzero"`
	PodSecurity  PodSecurity        `json:"podSecurity,omitzero"`
	// OIDC lists the OpenID Connect providers whose tokens sign users in.
	OIDC       []OIDC     `json:"oidc,omitempty"`
	Encryption Encryption `json:"encryption"`
}

// NamedCertificate is a certificate with its chain, and its key, in PEM.
type NamedCertificate struct {
	// Names are the DNS names to serve it for. They default to the certificate's.
	Names       []string `json:"names,omitempty"`
	Certificate Secret   `json:"certificate"`
	Key         Secret   `json:"key"`
}

// Audit is the API server's audit log.
type Audit struct {
	// Enabled turns the audit log on.
	Enabled bool `json:"enabled"`
	// Path is a file below /var, by default /var/log/kubernetes/audit/audit.log, or - for the pod's own log.
	Path string `json:"path"`
	// MaxAge is how many days an old file is kept, by default 30. 0 is for ever.
	MaxAge int `json:"maxAge"`
	// MaxBackups is how many old files are kept, by default 10. 0 is all.
	MaxBackups int `json:"maxBackups"`
	// MaxSize is the size in megabytes at which a new file begins, by default 100.
	MaxSize int `json:"maxSize"`
	// Rules come before those of Kiln's policy.
	Rules []Object `json:"rules,omitempty"`
	// Policy is an audit Policy to use in place of Kiln's.
	Policy Object `json:"policy,omitempty"`
}

// PodSecurity holds Pod Security Admission's defaults, for namespaces without labels of their own.
type PodSecurity struct {
	// Enforce is the level that pods must meet: privileged, the default, baseline or restricted.
	Enforce string `json:"enforce,omitempty"`
	// Audit is the level below which a pod is noted in the audit log.
	Audit string `json:"audit,omitempty"`
	// Warn is the level below which a pod draws a warning.
	Warn string `json:"warn,omitempty"`
	// ExemptNamespaces are not checked. Nor is kube-system.
	ExemptNamespaces []string `json:"exemptNamespaces,omitempty"`
}

// IsZero reports whether nothing is set.
func (s PodSecurity) IsZero() bool {
	return s.Enforce+s.Audit+s.Warn == "" && len(s.ExemptNamespaces) == 0
}

// OIDC is one OpenID Connect provider.
type OIDC struct {
	// IssuerURL is the provider's https URL, exactly as its tokens name it.
	IssuerURL string `json:"issuerURL"`
	// ClientID is the audience that tokens must have.
	ClientID string `json:"clientID"`
	// CA is the provider's certificate authority in PEM, if the image does not trust it.
	CA string `json:"ca,omitempty"`
	// UsernameClaim holds the user's name. It defaults to sub.
	UsernameClaim string `json:"usernameClaim,omitempty"`
	// UsernamePrefix is put before the name; - is nothing. It defaults to the issuer's URL and #, or to nothing for the claim email.
	UsernamePrefix string `json:"usernamePrefix,omitempty"`
	// GroupsClaim holds the user's groups.
	GroupsClaim string `json:"groupsClaim,omitempty"`
	// GroupsPrefix is put before each group.
	GroupsPrefix string `json:"groupsPrefix,omitempty"`
	// RequiredClaims are claims that a token must have, with these values.
	RequiredClaims map[string]string `json:"requiredClaims,omitempty"`
}

// Encryption says what the API server encrypts before it reaches etcd.
type Encryption struct {
	// Provider is secretbox, with one key from the rendezvous, or none.
	Provider string `json:"provider"`
	// Resources are those to encrypt, by default secrets. "*.*" is all.
	Resources []string `json:"resources,omitempty"`
}

var auditPath = pathOf("cluster", "apiServer", "audit")

func (a *APIServer) complete(r *report) {
	if a.Encryption.Provider != "none" && len(a.Encryption.Resources) == 0 {
		a.Encryption.Resources = []string{"secrets"}
	}
	if !a.Audit.Enabled {
		// Switching it off for a while should not mean deleting its settings.
		if r.given(auditPath.key("enabled")) {
			a.Audit = Audit{}
		}
		return
	}
	a.Audit.Path = cmp.Or(a.Audit.Path, "/var/log/kubernetes/audit/audit.log")
	for _, n := range []struct {
		key       string
		value     *int
		byDefault int
	}{{"maxAge", &a.Audit.MaxAge, 30}, {"maxBackups", &a.Audit.MaxBackups, 10}, {"maxSize", &a.Audit.MaxSize, 100}} {
		if !r.given(auditPath.key(n.key)) {
			*n.value = n.byDefault
		}
	}
}

func (a APIServer) mapSecrets(visit func(*Secret, keyPath)) APIServer {
	a.Files, a.Certificates = overlay(a.Files, nil), slices.Clone(a.Certificates)
	for _, name := range sortedKeys(a.Files) {
		file := a.Files[name]
		visit(&file, pathOf("files", name))
		a.Files[name] = file
	}
	for i := range a.Certificates {
		visit(&a.Certificates[i].Certificate, pathOf("certificates").index(i).key("certificate"))
		visit(&a.Certificates[i].Key, pathOf("certificates").index(i).key("key"))
	}
	return a
}
