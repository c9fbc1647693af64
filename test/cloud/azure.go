package cloud

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
)

const azureGoal = `<GoalState><Incarnation>1</Incarnation><Container><ContainerId>c6d5526c-5ac2-4200-b6e2-56f2b70c5ab2</ContainerId>
<RoleInstanceList><RoleInstance><InstanceId>w1</InstanceId><State>Started</State></RoleInstance></RoleInstanceList></Container></GoalState>`

// Azure is a VM of generation 2 with custom data. It takes a VHD, and fails the test unless the machine reports that it is ready.
// QEMU has neither Hyper-V's disk nor its card, and the provisioning disc is ISO 9660 where Azure's is UDF.
func Azure(t *testing.T, l Launch) *Instance {
	const uuid, wireServer, gateway = "02aab8a4-74ef-476e-8182-f6d2ba4166a6", "168.63.129.16", "10.0.0.1"
	environment := `<Environment xmlns="http://schemas.dmtf.org/ovf/environment/1" xmlns:wa="http://schemas.microsoft.com/windowsazure">
<wa:ProvisioningSection><LinuxProvisioningConfigurationSet xmlns="http://schemas.microsoft.com/windowsazure">
<HostName>w1</HostName><UserName>azureuser</UserName><DisableSshPasswordAuthentication>true</DisableSshPasswordAuthentication>
<CustomData>` + base64.StdEncoding.EncodeToString([]byte(l.UserData)) + `</CustomData>
</LinuxProvisioningConfigurationSet></wa:ProvisioningSection>
<wa:PlatformSettingsSection><PlatformSettings xmlns="http://schemas.microsoft.com/windowsazure">
<ProvisionGuestAgent>false</ProvisionGuestAgent><PreprovisionedVm>false</PreprovisionedVm></PlatformSettings></wa:PlatformSettingsSection></Environment>`
	i := &Instance{t: t, Config: qemu.Config{
		UUID: uuid, Maker: qemu.Maker{Vendor: "Microsoft Corporation", Product: "Virtual Machine", AssetTag: "7783-7084-3265-9085-8269-3286-77"},
		Drives: []qemu.Drive{converted(t, qemu.SCSI, "vpc", l.Image), cd(t, "rd_rdfe_stable", files{"ovf-env.xml": environment})},
	}}
	vnet := newNetwork(t, gateway+"/24")
	vnet.resolve(wireServer, map[string]string{"time.windows.com": "192.0.2.123"})
	i.addCard("00:0d:3a:04:75:98", vnet, lease{
		address: "10.0.0.4/24", router: gateway, dns: wireServer, wireServer: wireServer, domain: "k1ln.ax.internal.cloudapp.net",
		routes: [][2]string{{"0.0.0.0/0", gateway}, {wireServer + "/32", gateway}, {metadataAddress + "/32", gateway}},
	})
	i.serve(metadataAddress, withHeader("Metadata", "true", http.StatusBadRequest, files{"metadata/instance": jsonOf(t, object{
		"compute": object{
			"name": "w1", "vmId": uuid, "location": "WestEurope", "zone": "2", "platformFaultDomain": "0", "publicKeys": []object{}, "userData": "",
			"resourceId": "/subscriptions/8d10da13-8125-4ba9-a717-bf7490507b3d/resourceGroups/Demo/providers/Microsoft.Compute/virtualMachines/w1",
			"osProfile":  object{"adminUsername": "azureuser", "computerName": "w1", "disablePasswordAuthentication": "true"},
		},
		"network": object{"interface": []object{{
			"macAddress": "000D3A047598", "ipv6": object{"ipAddress": []object{}},
			"ipv4": object{"ipAddress": []object{{"privateIpAddress": "10.0.0.4", "publicIpAddress": ""}}, "subnet": []object{{"address": "10.0.0.0", "prefix": "24"}}},
		}}},
	})}))

	var ready atomic.Bool
	i.serve(wireServer, withHeader("X-Ms-Version", "2012-11-30", http.StatusBadRequest, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("comp") {
		case "goalstate":
			_, _ = io.WriteString(w, azureGoal)
		case "health":
			report, _ := io.ReadAll(r.Body)
			ready.Store(strings.Contains(string(report), "<State>Ready</State>"))
		default:
			http.NotFound(w, r)
		}
	})))
	t.Cleanup(func() {
		if !ready.Load() {
			t.Error("the machine has not told Azure that it is ready, so its deployment would fail")
		}
	})
	return i
}
