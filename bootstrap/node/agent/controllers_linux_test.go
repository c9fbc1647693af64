package agent

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// A field that a list has left out would be a crash on a real machine.
func TestEveryControllerIsGivenAllItsInputs(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.slots = fakeSlots{f, &protocol.Slots{}, ""}
		var o protocol.DesiredState
		o.Machine.Runs = []manifests.Duty{manifests.ControlPlane, manifests.Etcd, manifests.NFS, manifests.LB}
		o.Cluster.Endpoint.Mode, o.Cluster.Network.Plugin = manifests.EndpointVIP, manifests.PluginBuiltin
		fields := 0
		var check func(path string, v reflect.Value)
		check = func(path string, v reflect.Value) {
			switch kind := v.Kind(); {
			case kind == reflect.Struct && strings.Contains(v.Type().PkgPath(), "/node/agent"):
				for field, value := range v.Fields() {
					fields++
					check(v.Type().Name()+"."+field.Name, value)
				}
			case slices.Contains([]reflect.Kind{reflect.Func, reflect.Pointer, reflect.Interface, reflect.Chan, reflect.Slice}, kind) && v.IsNil():
				t.Errorf("%s is not set", path)
			case kind == reflect.Interface:
				check(path, v.Elem())
			case kind == reflect.Slice:
				for _, item := range v.Seq2() {
					check(path, item)
				}
			}
		}
		check("", reflect.ValueOf(control.List{f.atBoot(), f.everyMachine(o.Machine), f.outsideKubernetes(o), f.joining(o), f.member(o), f.clusterWork(&kube.Client{})}))
		equal(f, "there being fields", fields > 100, true)
	})
}
