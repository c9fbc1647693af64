package addons

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

type set = map[string]manifests.AddonObjects

func core(kind, name string) manifests.Object {
	return body("{'apiVersion': 'v1', 'kind': %q, 'metadata': {'name': %q}}", kind, name)
}

func thing(name string) manifests.Object {
	return core("Thing", name).Merge(body("{'apiVersion': 'x.io/v1'}"))
}

func plain(objects ...manifests.Object) manifests.AddonObjects {
	return manifests.AddonObjects{Plain: objects}
}

func TestAClusterWithoutAddonsIsNotWrittenTo(t *testing.T) {
	f := newFake(t)
	if f.try(protocol.Addons{}, "", ""); len(f.objects) > 0 {
		t.Errorf("it holds %v", f.objects)
	}
}

func TestAppliedInOrderOnceAndPrunedInReverse(t *testing.T) {
	f := newFake(t)
	wanted := wanting(set{"a": plain(thing("t"), core("ConfigMap", "c"), core("Namespace", "n"))})
	f.try(wanted, "+n +c +t", "")
	f.try(wanted, "", "")
	f.try(wanting(set{"a": plain(thing("t"), core("ConfigMap", "d"))}), "+d +t -c", "")
	f.try(protocol.Addons{}, "-t -d", "")
	if records := must.Get(readRecords(t.Context(), f.api)); len(records) > 0 {
		t.Errorf("left %v", records)
	}
}

func TestADeletedRecordAsksForAnotherRun(t *testing.T) {
	f := newFake(t)
	a, wanted := f.applier("cp"), wanting(set{"a": plain(thing("t"))})
	if err := a.Apply(t.Context(), wanted); err != nil || a.Forgotten(t.Context()) {
		t.Fatalf("forgotten at once: %v", err)
	}
	if err := f.api.Delete(t.Context(), record{name: "a"}.path()); err != nil || !a.Forgotten(t.Context()) {
		t.Fatalf("not forgotten: %v", err)
	}
	f.try(wanted, "+t +t", "")
	f.try(protocol.Addons{}, "-t", "")
}

func TestAFailureHoldsBackOnlyItsOwnPruning(t *testing.T) {
	f := newFake(t)
	f.try(wanting(set{"a": plain(thing("old"))}), "+old", "")
	f.try(wanting(set{"a": plain(core("ConfigMap", "invalid"), thing("new"), core("Nonesuch", "x")), "b": plain(thing("b"))}), "+new +b", "a: ConfigMap invalid: 422")
	f.try(wanting(set{"a": plain(core("Nonesuch", "x"))}), "-b", "does not know this kind")
	f.try(protocol.Addons{}, "-old -new", "")
}

func TestWhatIsNeverDeleted(t *testing.T) {
	f := newFake(t)
	f.set("/apis/x.io/v1/things/older", thing("older"))
	volume := func(name, policy string) manifests.Object {
		return core("PersistentVolume", name).Merge(body("{'spec': {'persistentVolumeReclaimPolicy': %q}}", policy))
	}
	kept := thing("kept").Merge(body("{'metadata': {'annotations': {'helm.sh/resource-policy': 'keep'}}}"))
	f.try(wanting(set{"a": plain(thing("older"), kept, thing("taken"), thing("moved"), volume("data", "Delete"), volume("safe", "Retain"))}), "+data +safe +older +kept +taken +moved", "")
	f.set("/apis/x.io/v1/things/taken", body("{'metadata': {'labels': {%q: null}}}", ownerLabel))
	moved := thing("moved").Merge(body("{'metadata': {'namespace': 'meaningless'}}"))
	f.try(wanting(set{"b": plain(moved)}), "-safe +moved", "")
}

func TestHooks(t *testing.T) {
	f := newFake(t)
	hook := func(name, events, weight, policy string) manifests.Object {
		return body("{'apiVersion': 'batch/v1', 'kind': 'Job', 'metadata': {'name': %q, 'annotations': {%q: %q, 'helm.sh/hook-weight': %q, 'helm.sh/hook-delete-policy': %q}}}",
			name, hookNote, events, weight, policy)
	}
	end := func(name, how string) {
		f.set("/apis/batch/v1/namespaces/ns/jobs/"+name, body("{'status': {'conditions': [{'type': %q, 'status': 'True'}]}}", how))
	}
	chart := func(main string) protocol.Addons {
		return wanting(set{"a": {Chart: []manifests.Object{
			hook("second", "pre-install, pre-upgrade", "10", ""), hook("first", "pre-install", "-1", "hook-succeeded"), hook("last", "post-install", "", ""), thing(main),
		}}})
	}
	f.try(chart("v1"), "+first", "pre-install hook Job first: waiting")
	end("first", "Failed")
	f.try(chart("v1"), "", "kubectl logs -n ns job/first")
	f.now = f.now.Add(rerunAfter + time.Second)
	f.try(chart("v1"), "-first", "waiting")
	f.try(chart("v1"), "+first", "waiting")
	end("first", "Complete")
	f.try(chart("v1"), "+second", "waiting")
	end("second", "Complete")
	f.try(chart("v1"), "-first +v1 +last", "post-install hook Job last")
	end("last", "Complete")
	f.try(chart("v1"), "+v1", "")

	f.try(chart("v2"), "-second", "pre-upgrade")
	f.try(chart("v2"), "+second", "waiting")
	end("second", "Complete")
	f.try(chart("v2"), "+v2 -v1", "")
}

func TestOneControlPlaneAtATime(t *testing.T) {
	f := newFake(t)
	holder, other, wanted := f.applier("cp1"), f.applier("cp2"), wanting(set{"a": plain(thing("t"))})
	_, release, err := holder.lease.take(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	for range 2 {
		if err := other.Apply(t.Context(), wanted); err == nil || !strings.Contains(err.Error(), "while cp1") {
			t.Fatal(err)
		}
		f.set(leasesPath+"/"+leaseName, body("{'metadata': {'resourceVersion': %q}}", f.now.String()))
		f.now = f.now.Add(2 * leaseLife)
	}
	_ = other.Apply(t.Context(), wanted)
	f.now = f.now.Add(leaseLife)
	if err := other.Apply(t.Context(), wanted); err != nil {
		t.Fatalf("after the holder fell silent: %v", err)
	}
	f.log = nil
	f.try(protocol.Addons{}, "-t", "")
}

func TestANewerRecordIsRefused(t *testing.T) {
	f := newFake(t)
	f.set(recordsPath+"/"+recordPrefix+"a", body("{'data': {'record': %q}}", `{"version": 2, "objects": 1}`))
	f.try(protocol.Addons{}, "", "has format 2")
}

func TestBuiltins(t *testing.T) {
	image := osimage.Contents{Images: []osimage.Container{{Name: osimage.MetricsServer, Ref: "m:1"}, {Name: osimage.LocalPath, Ref: "l:1"},
		{Name: osimage.MetalLBController, Ref: "c:1"}, {Name: osimage.MetalLBSpeaker, Ref: "s:1"}}}
	one := netip.MustParseAddr("192.0.2.7")
	settings := manifests.Addon{Path: "/var/a", Default: true, Addresses: []manifests.AddressRange{{First: one, Last: one}}}
	for name, want := range map[string]string{
		manifests.MetricsServer: `"image":"m:1"`, manifests.LocalVolumes: `is-default-class":"true"`, manifests.LoadBalancer: `"addresses":["192.0.2.7-192.0.2.7"]`,
	} {
		text := string(must.Get(json.Marshal(must.Get(builtin(name, settings, image)))))
		if !strings.Contains(text, want) || strings.Contains(text, `:"$`) {
			t.Errorf("%s is %s", name, text)
		}
	}
	f := newFake(t)
	f.try(protocol.Addons{On: map[string]manifests.Addon{manifests.MetricsServer: {}}}, "", "image lacks it")

	wanted := protocol.Addons{NFS: manifests.NFSStorage{Volumes: map[string]manifests.NFSVolume{"v": {Size: 1 << 30}}}}
	f.try(wanted, "", "waiting for the machine that runs nfs")
	wanted.NFSServer = netip.MustParseAddr("192.0.2.9")
	f.try(wanted, "+v", "")
	if spec := string(f.objects["/api/v1/persistentvolumes/v"]["spec"]); !strings.Contains(spec, `{"server":"192.0.2.9","path":"/v"}`) {
		t.Errorf("the volume is %s", spec)
	}
	// A server that is revoked is no reason to delete its volumes.
	wanted.NFSServer = netip.Addr{}
	f.try(wanted, "", "waiting for the machine that runs nfs")
}

func TestDeletionsAreWhatApplyingDeletes(t *testing.T) {
	f := newFake(t)
	old := wanting(set{"a": plain(thing("t"), core("ConfigMap", "c"), core("ConfigMap", "moves"), core("Namespace", "n"))})
	next := wanting(set{"b": plain(core("ConfigMap", "moves"))})
	f.try(old, "+n +c +moves +t", "")
	f.try(next, "-t -c +moves", "")
	if got := strings.Join(Deletions(old, next), "; "); !strings.HasPrefix(got, "ConfigMap c, of the add-on a") || strings.Count(got, ";") != 1 || !strings.Contains(got, "Thing t,") {
		t.Errorf("the plan names %s", got)
	}
	builtin := protocol.Addons{On: map[string]manifests.Addon{manifests.MetricsServer: {}}}
	if got := strings.Join(Deletions(builtin, protocol.Addons{}), "; "); !strings.Contains(got, "Deployment metrics-server") {
		t.Errorf("of a built-in add-on the plan names %s", got)
	}
}
