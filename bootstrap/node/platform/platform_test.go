package platform

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/manifests"
)

func service(answers map[string]string) asker {
	return func(path string) (string, error) { return answers[path[strings.LastIndex(path, "/")+1:]], nil }
}

// test/vm has each cloud's usual data, from the real cloud-init.
var unusual = []struct {
	name, data string
	answers    map[string]string
	want       Instance
}{
	{
		name: "a VPC with its own domain",
		data: `{"v1": {"cloud_name": "aws", "instance_id": "i-1", "availability_zone": "us-east-1a", "region": "us-east-1"}, "ds": {"meta-data": {"local-hostname": "ip-10-0-0-1.example.com"}}}`,
		want: Instance{ProviderID: "aws:///us-east-1a/i-1", Zone: "us-east-1a", Region: "us-east-1"},
	},
	{
		name: "Azure without zones",
		data: `{"v1": {"cloud_name": "azure"}, "ds": {"meta_data": {"imds": {"compute": {"resourceId": "/subscriptions/A/resourceGroups/B(é)/providers/C", "location": "X", "platformFaultDomain": "1"}}}}}`,
		want: Instance{ProviderID: "azure:///subscriptions/a/resourceGroups/b(é)/providers/C", Zone: "1", Region: "x"},
	},
	{name: "Azure without its metadata service", data: `{"v1": {"cloud_name": "azure"}, "ds": {"meta_data": {"imds": {}}}}`},
	{
		name:    "Hetzner with two private networks",
		data:    `{"v1": {"cloud_name": "hetzner", "instance_id": "7"}}`,
		answers: map[string]string{"availability-zone": "hel1-dc2", "private-networks": "[{interface_num: 2, subnet: 10.2.0.0/24}, {interface_num: 1, subnet: 10.1.0.0/24}]"},
		want:    Instance{ProviderID: "hcloud://7", Zone: "hel1-dc2", Region: "hel1", Private: netip.MustParsePrefix("10.1.0.0/24")},
	},
	{
		name: "Hetzner with none", data: `{"v1": {"cloud_name": "hetzner", "instance_id": "7"}}`,
		answers: map[string]string{"private-networks": "[]"}, want: Instance{ProviderID: "hcloud://7"},
	},
	{name: "a config drive that is not Nova's", data: `{"v1": {"cloud_name": "configdrive", "instance_id": "kiln-1"}}`},
	{
		name: "words that the kubelet would split or refuse",
		data: `{"v1": {"cloud_name": "openstack", "instance_id": "a --b", "availability_zone": "Rack 1"}, "ds": {"meta_data": {"project_id": "p"}}}`,
	},
	{name: "a seed with keys of its own", data: `{"v1": {"cloud_name": "unknown", "region": 7}, "ds": {"meta_data": {"imds": true}}}`},
}

func TestLearn(t *testing.T) {
	for _, c := range unusual {
		if got, err := learn([]byte(c.data), service(c.answers)); err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v, want %+v", c.name, got, err, c.want)
		}
	}
	late := errors.New("late")
	for _, cloud := range []string{"gce", "hetzner"} {
		if _, err := learn([]byte(`{"v1": {"cloud_name": "`+cloud+`"}}`), func(string) (string, error) { return "", late }); !errors.Is(err, late) {
			t.Errorf("%s without an answer: %v", cloud, err)
		}
	}
}

func FuzzLearn(f *testing.F) {
	for _, c := range unusual {
		f.Add(c.data, c.answers["private-networks"])
	}
	f.Fuzz(func(t *testing.T, data, answer string) {
		i, _ := learn([]byte(data), func(string) (string, error) { return answer, nil })
		for _, flag := range i.KubeletFlags(manifests.Machine{}) {
			if strings.ContainsAny(flag, " \t\n\"'\\$,") {
				t.Errorf("%q is not one word", flag)
			}
		}
	})
}

func TestWhatTheUserSetsWins(t *testing.T) {
	i := Instance{ProviderID: "aws:///z/i-1", Zone: "z", Region: "r", FullName: "ip-1.ec2.internal"}
	if own, chosen := i.Name("ip-1"), i.Name("ip"); own != i.FullName || chosen != "ip" {
		t.Errorf("the names are %s and %s", own, chosen)
	}
	id, region, zone := "--provider-id=aws:///z/i-1", "--node-labels="+regionLabel+"=r", "--node-labels="+zoneLabel+"=z"
	for _, c := range []struct {
		settings manifests.Settings
		want     []string
	}{
		{manifests.Settings{}, []string{id, region, zone}},
		{manifests.Settings{Labels: map[string]string{zoneLabel: "mine"}}, []string{id, region}},
		{manifests.Settings{Kubelet: manifests.Kubelet{Args: map[string]string{"provider-id": "mine", "node-labels": regionLabel + "=mine"}}}, []string{zone}},
		{manifests.Settings{Kubelet: manifests.Kubelet{Config: manifests.Object{"providerID": []byte(`"mine"`)}}}, []string{region, zone}},
	} {
		if got := i.KubeletFlags(manifests.Machine{Settings: c.settings}); !slices.Equal(got, c.want) {
			t.Errorf("with %+v: got %q, want %q", c.settings, got, c.want)
		}
	}
}
