package ova

import (
	"encoding/xml"
	"maps"
	"slices"
	"strconv"
)

// element spells out its prefixes, since encoding/xml cannot choose them.
type element struct {
	XMLName  xml.Name
	Attrs    []xml.Attr `xml:",any,attr"`
	Text     string     `xml:",chardata"`
	Children []element
}

type fields = map[string]string

func tag(name string, attrs fields, children ...element) element {
	e := element{XMLName: xml.Name{Local: name}, Children: children}
	for _, key := range slices.Sorted(maps.Keys(attrs)) {
		e.Attrs = append(e.Attrs, xml.Attr{Name: xml.Name{Local: key}, Value: attrs[key]})
	}
	return e
}

func text(name, value string) element { return element{XMLName: xml.Name{Local: name}, Text: value} }

// settings lists its values alphabetically, as the CIM schemas require.
func settings(name, prefix string, values fields) element {
	e := tag(name, nil)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		e.Children = append(e.Children, text(prefix+":"+key, values[key]))
	}
	return e
}

// describe returns the OVF of a machine that meets kubeadm's minimum.
func describe(fileSize, capacity int64) ([]byte, error) {
	const (
		ovf     = "http://schemas.dmtf.org/ovf/envelope/1"
		cim     = "http://schemas.dmtf.org/wbem/wscim/1/cim-schema/2/"
		network = "VM Network"
	)
	item := func(id, resourceType int, name string, values fields) element {
		values["InstanceID"], values["ResourceType"], values["ElementName"] = strconv.Itoa(id), strconv.Itoa(resourceType), name
		return settings("Item", "rasd", values)
	}
	config := func(key, value string) element {
		return tag("vmw:Config", fields{"ovf:required": "false", "vmw:key": key, "vmw:value": value})
	}
	hardware := tag("VirtualHardwareSection", nil, text("Info", "Hardware"),
		settings("System", "vssd", fields{"ElementName": "Virtual Hardware Family", "InstanceID": "0", "VirtualSystemIdentifier": "kiln", "VirtualSystemType": "vmx-15"}),
		item(1, 3, "2 virtual CPUs", fields{"AllocationUnits": "hertz * 10^6", "VirtualQuantity": "2"}),
		item(2, 4, "4 GiB of memory", fields{"AllocationUnits": "byte * 2^20", "VirtualQuantity": "4096"}),
		item(3, 6, "SCSI controller 0", fields{"Address": "0", "ResourceSubType": "VirtualSCSI"}),
		item(4, 17, "Hard disk 1", fields{"AddressOnParent": "0", "HostResource": "ovf:/disk/disk1", "Parent": "3"}),
		item(5, 10, "Network adapter 1", fields{"AutomaticAllocation": "true", "Connection": network, "ResourceSubType": "VmxNet3"}),
		item(6, 5, "IDE controller 0", fields{"Address": "0"}),
		item(7, 15, "CD drive for a seed disk", fields{"AddressOnParent": "0", "AutomaticAllocation": "false", "Parent": "6"}),
		config("firmware", "efi"),
		config("bootOptions.efiSecureBootEnabled", "false"),
		// vSphere's CSI driver finds a volume by its UUID.
		tag("vmw:ExtraConfig", fields{"ovf:required": "false", "vmw:key": "disk.EnableUUID", "vmw:value": "TRUE"}),
	)
	envelope := tag("Envelope", fields{
		"xmlns": ovf, "xmlns:ovf": ovf, "xmlns:vmw": "http://www.vmware.com/schema/ovf",
		"xmlns:rasd": cim + "CIM_ResourceAllocationSettingData", "xmlns:vssd": cim + "CIM_VirtualSystemSettingData",
	},
		tag("References", nil, tag("File", fields{"ovf:id": "file1", "ovf:href": Disk, "ovf:size": strconv.FormatInt(fileSize, 10)})),
		tag("DiskSection", nil, text("Info", "Disks"), tag("Disk", fields{
			"ovf:diskId": "disk1", "ovf:fileRef": "file1", "ovf:capacity": strconv.FormatInt(capacity, 10), "ovf:capacityAllocationUnits": "byte",
			"ovf:format": "http://www.vmware.com/interfaces/specifications/vmdk.html#streamOptimized",
		})),
		tag("NetworkSection", nil, text("Info", "Networks"), tag("Network", fields{"ovf:name": network}, text("Description", "The node's network"))),
		tag("VirtualSystem", fields{"ovf:id": "kiln"}, text("Info", "A Kubernetes node"), text("Name", "kiln"),
			tag("OperatingSystemSection", fields{"ovf:id": "96", "vmw:osType": "debian10_64Guest"}, text("Info", "Debian")),
			hardware),
	)
	body, err := xml.MarshalIndent(envelope, "", "  ")
	return append([]byte(xml.Header), body...), err
}
