package protocol

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// AccessLevel is what a kubeconfig may do, beyond what is bound to its user and groups.
type AccessLevel string

// The levels. View and edit are Kubernetes' roles of those names, in all namespaces, and admin is cluster-admin.
const (
	AccessNone  AccessLevel = "none"
	AccessView  AccessLevel = "view"
	AccessEdit  AccessLevel = "edit"
	AccessAdmin AccessLevel = "admin"
)

// Group is the one that is bound to the level.
func (a AccessLevel) Group() string {
	if a == AccessAdmin {
		// Unlike system:masters, it passes through the authorizers.
		return "kubeadm:cluster-admins"
	}
	return "kiln:access:" + string(a)
}

// Person is whom a kubeconfig is for.
type Person struct {
	User   string      `json:"user,omitempty"`
	Access AccessLevel `json:"access,omitempty"`
	Groups []string    `json:"groups,omitempty"`
}

const maxGroups = 16

var (
	// subjectForm keeps to the 64 characters of a certificate's names.
	subjectForm = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._@:+/' -]{0,63}$`)
	// Kubernetes and Kiln bind rights to these, and system:masters skips every authorizer.
	reservedPrefixes = []string{"system:", "kubeadm:", "kiln:"}
	reservedUsers    = []string{"kubernetes-admin", "kubernetes-super-admin", "kube-apiserver", "kube-apiserver-kubelet-client"}
)

func checkSubject(what, name string) error {
	if !subjectForm.MatchString(name) || strings.HasSuffix(name, " ") {
		return Invalidf("%.80q cannot name a %s; use up to 64 letters, digits, spaces and ._@:+/'-", name, what)
	}
	for _, prefix := range reservedPrefixes {
		if strings.HasPrefix(strings.ToLower(name), prefix) {
			return Invalidf("%q cannot name a %s: names that begin with %s are the cluster's own", name, what, prefix)
		}
	}
	return nil
}

// Check refuses a person who could pass for a part of the cluster, or escape revocation.
func (p Person) Check() error {
	switch {
	case !slices.Contains([]AccessLevel{AccessNone, AccessView, AccessEdit, AccessAdmin}, p.Access):
		return Invalidf("%.80q is no level of access; use view, edit, admin or none", p.Access)
	case slices.Contains(reservedUsers, p.User):
		return Invalidf("%q cannot name a user: it is one of kubeadm's", p.User)
	case len(p.Groups) > maxGroups:
		return Invalidf("a kubeconfig has at most %d groups", maxGroups)
	}
	for _, group := range p.Groups {
		if err := checkSubject("group", group); err != nil {
			return err
		}
	}
	return checkSubject("user", p.User)
}

// Check refuses a name that no kubeconfig can have.
func (r UserRequest) Check() error {
	name, own := strings.CutPrefix(r.User, OperatorPrefix)
	if own && strings.Contains(name, ":") {
		name = r.User
	}
	return checkSubject("user", name)
}

// Kubeconfig is the record of one that was issued.
type Kubeconfig struct {
	Person
	Serial uint64 `json:"serial"`
	// By is the operator who made it.
	By      string    `json:"by"`
	Issued  time.Time `json:"issued"`
	Expires time.Time `json:"expires"`
	Revoked bool      `json:"revoked,omitempty"`
}

// CertificateGroups are all that its certificate has.
func (k Kubeconfig) CertificateGroups() []string {
	groups := append([]string{SerialGroup(k.Serial), IssuerPrefix + k.By}, k.Groups...)
	if k.Access != AccessNone {
		groups = append(groups, k.Access.Group())
	}
	return groups
}
