package keyring

import (
	"cmp"
	"errors"
	"regexp"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/manifests"
)

// Part is a share of the keyring that can go to another machine.
type Part string

// The parts.
const (
	// Server can do everything.
	Server Part = "server"
	// Renderer can make user-data.
	Renderer Part = "renderer"
	// Operator can run status, kubeconfig and the other operators' commands.
	Operator Part = "operator"
)

// ExportServer returns the keys that a member of the rendezvous needs.
func (r *Keyring) ExportServer() ([]byte, error) {
	if r.keys.Server == nil {
		return nil, r.lacks(Server)
	}
	return keys{Version: version, CA: r.keys.CA, Server: r.keys.Server, Renderer: r.keys.Renderer}.encode()
}

// ExportRenderer returns the key of the current generation of credentials.
func (r *Keyring) ExportRenderer() ([]byte, error) {
	if r.keys.Renderer == nil {
		return nil, r.lacks(Renderer)
	}
	return keys{Version: version, CA: r.keys.CA, Renderer: r.keys.Renderer}.encode()
}

var operatorName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,47}$`)

// ExportOperator returns a new certificate for the named operator.
func (r *Keyring) ExportOperator(name string, now time.Time, life time.Duration) ([]byte, error) {
	switch {
	case r.keys.Server == nil:
		return nil, manifests.Inputf("only the server's keys can sign for an operator, and %s does not have them; export where kiln serve runs, or where kiln up was run", r.Dir)
	case !operatorName.MatchString(name) || name == OwnerName:
		return nil, manifests.Inputf("%q cannot name an operator; use up to 48 letters, digits and ._@- other than %q", name, OwnerName)
	case life <= 0:
		return nil, manifests.Inputf("an operator's certificate cannot last %s; give a time such as 720h", life)
	}
	pair, err := r.issueOperator(name, now, life)
	if err != nil {
		return nil, err
	}
	return keys{Version: version, CA: r.keys.CA, Operator: &pair}.encode()
}

// Import adds an export to the folder, which is made if need be. It returns the
// parts that the export held. pin is the manifest's, or empty.
func Import(dir, pin string, export []byte) (*Keyring, []Part, error) {
	in, ca, err := decodeKeys(export)
	if err != nil {
		return nil, nil, manifests.Inputf("reading the export: %w", err)
	}
	if pin != "" && pin != pki.Pin(ca) {
		return nil, nil, manifests.Inputf("the export has the pin %s, but rendezvous.pin is %s; it is another cluster's", pki.Pin(ca), pin)
	}
	r := &Keyring{Dir: dir}
	err = r.update(func(k *keys) error {
		if k.Version != 0 && r.Pin() != pki.Pin(ca) {
			return manifests.Inputf("the export has the pin %s, but %s holds other state, with the pin %s; import into another folder with --state", pki.Pin(ca), dir, r.Pin())
		}
		k.Version, k.CA = version, in.CA
		k.Server = cmp.Or(k.Server, in.Server)
		if in.Server != nil && in.Server.Formed {
			k.Server.Formed = true
			if k.Server.Founding.ID() == "" {
				k.Server.Founding = in.Server.Founding
			}
		}
		k.Operator = cmp.Or(in.Operator, k.Operator)
		if in.Renderer != nil && in.Renderer.Generation > r.Generation() {
			k.Renderer = in.Renderer
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	return r, in.parts(), nil
}

func (k keys) parts() (parts []Part) {
	if k.Server != nil {
		parts = append(parts, Server)
	}
	if k.Renderer != nil {
		parts = append(parts, Renderer)
	}
	if k.Operator != nil {
		parts = append(parts, Operator)
	}
	return parts
}

// GenerationOf checks a server's export, and returns the generation of its credentials.
func GenerationOf(export []byte) (uint64, error) {
	k, _, err := decodeKeys(export)
	if err == nil && k.Server == nil {
		err = errors.New("they are not a server's")
	}
	if err != nil {
		return 0, manifests.Inputf("reading the keys: %w", err)
	}
	return (&Keyring{keys: k}).Generation(), nil
}
