// Package manifests reads cluster.yaml: its types, defaults and validation.
package manifests

// APIVersion is the one manifest format that this release reads and writes.
const APIVersion = "kiln/v1"

// Manifest is cluster.yaml with its defaults filled in.
type Manifest struct {
	// APIVersion is the format, kiln/v1. It is required.
	APIVersion string `json:"apiVersion"`
	// Name is the name of the cluster and of the output files. It is required,
	// and never reaches the image.
	Name       string     `json:"name"`
	Image      Image      `json:"image"`
	Cluster    Cluster    `json:"cluster"`
	Rendezvous Rendezvous `json:"rendezvous"`
	// Roles are the kinds of machine, by name.
	Roles map[string]Role `json:"roles"`
	// Nodes are the machines that are known by name.
	Nodes map[string]Node `json:"nodes"`
	// Secrets is filled by OpenWithSecrets, for the rendezvous. No file can set it.
	Secrets SecretValues `json:"secrets,omitempty" manifest:"-"`
	// Objects are read from the folders of the add-ons that are on, for the rendezvous. No file can set them.
	Objects map[string]AddonObjects `json:"objects,omitempty" manifest:"-"`
}

// Rendezvous says how nodes find and recognise the rendezvous service.
type Rendezvous struct {
	// Hosted has the control planes run the rendezvous, in place of kiln serve. It needs the layer rendezvous, and kiln up.
	// It defaults to true if the image has that layer and urls is not set.
	Hosted bool `json:"hosted,omitempty"`
	// URLs are the https URLs at which nodes reach the rendezvous, tried in turn. With hosted, they default to
	// port 7443 of the endpoint's address and of each control plane's ip.
	URLs []string `json:"urls"`
	// Pin ties the manifest to one state folder: sha256: and 64 hex digits.
	Pin string `json:"pin,omitempty"`
	// ThroughProxy has nodes reach the rendezvous through cluster.proxy.https. Its login is then in user-data.
	ThroughProxy bool `json:"throughProxy,omitempty"`
	// Admission narrows who may enrol.
	Admission Admission `json:"admission"`
}
