package cloud

import (
	"net/http"
	"testing"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
)

// GCE takes a tar of the disk. Its lease is for one address, with a route to the gateway.
func GCE(t *testing.T, l Launch) *Instance {
	const gateway, domain = "10.132.0.1", "europe-west1-b.c.demo-project.internal"
	i := &Instance{t: t, Config: qemu.Config{
		UUID:   "5a1c2f0e-93d4-4f6b-8a57-0c1d2e3f4a5b",
		Maker:  qemu.Maker{Vendor: "Google", Product: "Google Compute Engine", Serial: "GoogleCloud-5A1C2F0E93D44F6B8A570C1D2E3F4A5B"},
		Drives: []qemu.Drive{volume(t, qemu.SCSI, "tar", "-xSzf", l.Image, "disk.raw")},
	}}
	vpc := newNetwork(t, gateway+"/20")
	vpc.resolve(metadataAddress, map[string]string{"metadata.google.internal": metadataAddress})
	i.addCard("42:01:0a:84:00:07", vpc, lease{
		address: "10.132.0.7/32", router: gateway, dns: metadataAddress, ntp: metadataAddress, mtu: 1460,
		routes:   [][2]string{{gateway + "/32", "0.0.0.0"}, {"0.0.0.0/0", gateway}},
		hostname: "w1." + domain, domain: domain, search: []string{domain, "c.demo-project.internal", "google.internal"},
	})
	i.serve(metadataAddress, withHeader("Metadata-Flavor", "Google", http.StatusForbidden, http.StripPrefix("/computeMetadata/v1", files{
		"instance/id":         "4567890123456789012",
		"instance/name":       "w1",
		"instance/hostname":   "w1." + domain,
		"instance/zone":       "projects/123456789012/zones/europe-west1-b",
		"instance/attributes": jsonOf(t, object{"user-data": l.UserData}),
		"project/attributes":  "{}",
		"project/project-id":  "demo-project",
	})))
	return i
}
