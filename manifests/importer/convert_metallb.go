package importer

import (
	"slices"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// metalLBPools joins those of Kubespray's metallb_config that any Service may draw from on layer 2.
func metalLBPools(u use, v any) any {
	config, _ := structured(v).(map[string]any)
	pools, _ := config["address_pools"].(map[string]any)
	if u.unresolved([]any{config["address_pools"], config["layer2"]}, "cluster.addons.load-balancer") {
		return nil
	}
	var addresses []string
	for _, name := range vars.Keys(pools) {
		pool, _ := pools[name].(map[string]any)
		switch assigned, given := vars.Bool(pool["auto_assign"]); {
		case !slices.Contains(words(config["layer2"]), name):
			u.lose("the pool %s is not listed under layer2; <bgp>", name)
		case given && !assigned && pool["auto_assign"] != nil:
			u.lose("the pool %s is only for Services that ask for it; give its IPAddressPool and L2Advertisement in an add-on of your own", name)
		default:
			addresses = append(addresses, words(pool["ip_range"])...)
		}
	}
	for _, key := range vars.Keys(config) {
		if key == "layer3" {
			u.lose("layer3 is left out; <bgp>")
		} else if key != "address_pools" && key != "layer2" {
			u.lose("%s is left out; <tuning>", key)
		}
	}
	if len(addresses) == 0 {
		u.lose("has no addresses for the add-on %s", manifests.LoadBalancer)
		return nil
	}
	u.run.fix("image.addons", []any{manifests.LoadBalancer})
	return vars.List(addresses)
}
