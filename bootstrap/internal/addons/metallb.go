package addons

import (
	"fmt"
	"strings"

	"github.com/kiln/kiln/manifests"
)

const metalLBNamespace = "metallb-system"

// metalLBKinds are all that MetalLB watches. It does not start without those for BGP either.
var metalLBKinds = []struct {
	kind, plural string
	// versions begin with the one that is stored.
	versions string
	// columns are names and paths in turn.
	columns string
}{
	{"IPAddressPool", "ipaddresspools", "v1beta1", "Addresses .spec.addresses"},
	{"L2Advertisement", "l2advertisements", "v1beta1", ""},
	{"ServiceL2Status", "servicel2statuses", "v1beta1", "Namespace .status.serviceNamespace Service .status.serviceName Node .status.node"},
	{"ConfigurationState", "configurationstates", "v1beta1", "Result .status.result Error .status.errorSummary"},
	{"BFDProfile", "bfdprofiles", "v1beta1", ""},
	{"BGPAdvertisement", "bgpadvertisements", "v1beta1", ""},
	{"BGPPeer", "bgppeers", "v1beta2 v1beta1", ""},
	{"Community", "communities", "v1beta1", ""},
	{"ServiceBGPStatus", "servicebgpstatuses", "v1beta1", ""},
}

// metalLBDefinitions are YAML documents. They have no schemas, so they suit any release of MetalLB that has these kinds.
func metalLBDefinitions() (text []byte) {
	for _, k := range metalLBKinds {
		var columns, versions string
		for words := strings.Fields(k.columns); len(words) > 0; words = words[2:] {
			columns += fmt.Sprintf("{name: %s, jsonPath: %s, type: string},", words[0], words[1])
		}
		for i, name := range strings.Fields(k.versions) {
			versions += fmt.Sprintf(`{name: %s, served: true, storage: %t, subresources: {status: {}}, additionalPrinterColumns: [%s],
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}},`, name, i == 0, columns)
		}
		text = fmt.Appendf(text, `---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.metallb.io},
  spec: {group: metallb.io, scope: Namespaced, names: {plural: %[1]s, kind: %s}, versions: [%s]}}
`, k.plural, k.kind, versions)
	}
	return text
}

// metalLBRanges has both ends of each, since MetalLB takes no address alone.
func metalLBRanges(addresses []manifests.AddressRange) (ranges []string) {
	for _, a := range addresses {
		ranges = append(ranges, a.First.String()+"-"+a.Last.String())
	}
	return ranges
}
