package platform

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// asker gets a path of the metadata service.
type asker func(path string) (string, error)

// found is part of cloud-init's instance data.
type found struct {
	V1 struct {
		Cloud  string `json:"cloud_name"`
		ID     string `json:"instance_id"`
		Zone   string `json:"availability_zone"`
		Region string `json:"region"`
	}
	DS struct {
		AWS struct {
			Hostname string `json:"local-hostname"`
		} `json:"meta-data"`
		Other struct {
			Project string `json:"project_id"`
			Azure   struct {
				Compute struct{ ResourceID, Location, Zone, PlatformFaultDomain string }
			} `json:"imds"`
		} `json:"meta_data"`
	}
}

func (f found) aws() Instance {
	i := Instance{ProviderID: "aws:///" + f.V1.Zone + "/" + f.V1.ID, Zone: f.V1.Zone, Region: f.V1.Region}
	// A VPC's own domains make names that EC2 does not know, and that may be too long for a Node.
	if name := f.DS.AWS.Hostname; labelValue.MatchString(name) && (strings.HasSuffix(name, ".ec2.internal") || strings.HasSuffix(name, ".compute.internal")) {
		i.FullName = name
	}
	return i
}

func (f found) azure() Instance {
	c := f.DS.Other.Azure.Compute
	parts := strings.Split(c.ResourceID, "/")
	// They are the subscription and the resource group.
	for _, at := range []int{2, 4} {
		if at < len(parts) {
			parts[at] = strings.ToLower(parts[at])
		}
	}
	i := Instance{ProviderID: "azure://" + strings.Join(parts, "/"), Zone: c.PlatformFaultDomain, Region: strings.ToLower(c.Location)}
	if c.Zone != "" {
		i.Zone = i.Region + "-" + c.Zone
	}
	return i
}

func (f found) gce(ask asker) (Instance, error) {
	project, errProject := ask("/computeMetadata/v1/project/project-id")
	name, err := ask("/computeMetadata/v1/instance/name")
	i := Instance{Zone: f.V1.Zone, Region: f.V1.Region}
	if project != "" {
		i.ProviderID = "gce://" + project + "/" + f.V1.Zone + "/" + name
	}
	return i, cmp.Or(errProject, err)
}

func (f found) hetzner(ask asker) (Instance, error) {
	zone, errZone := ask("/hetzner/v1/metadata/availability-zone")
	list, err := ask("/hetzner/v1/metadata/private-networks")
	if err := cmp.Or(errZone, err); err != nil {
		return Instance{}, err
	}
	// What the service calls the region is the network zone, and Nodes have the location there.
	location, _, _ := strings.Cut(zone, "-")
	i := Instance{ProviderID: "hcloud://" + f.V1.ID, Zone: zone, Region: location}
	type network struct {
		Card   int          `yaml:"interface_num"`
		Subnet netip.Prefix `yaml:"subnet"`
	}
	var networks []network
	if err := yaml.Unmarshal([]byte(list), &networks); err != nil {
		return i, fmt.Errorf("reading the private networks from the metadata service: %w", err)
	}
	if len(networks) > 0 {
		i.Private = slices.MinFunc(networks, func(a, b network) int { return cmp.Compare(a.Card, b.Card) }).Subnet
	}
	return i, nil
}

// openStack goes by the project, which only Nova puts on a config drive.
func (f found) openStack() Instance {
	if f.DS.Other.Project == "" {
		return Instance{}
	}
	return Instance{ProviderID: "openstack:///" + f.V1.ID, Zone: f.V1.Zone}
}
