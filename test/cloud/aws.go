package cloud

import (
	"encoding/base64"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/standin"
)

// AWS is a Nitro instance that takes only IMDSv2. It takes a VMDK.
func AWS(t *testing.T, l Launch) *Instance {
	return AWSAt(t, l, "172.31.5.17/20", "172.31.0.1")
}

// AWSAt is AWS with another address and gateway.
func AWSAt(t *testing.T, l Launch, address, gateway string) *Instance {
	const id, domain, uuid = "i-0123456789abcdef0", "eu-west-1.compute.internal", "ec2e1916-9099-7caf-fd21-012345abcdef"
	own, bits, _ := strings.Cut(address, "/")
	name := "ip-" + strings.ReplaceAll(own, ".", "-")
	i := &Instance{t: t, Config: qemu.Config{
		UUID: uuid, Maker: qemu.Maker{Vendor: "Amazon EC2", Product: "m6i.large", Serial: uuid, AssetTag: "Amazon EC2"},
		Drives: []qemu.Drive{converted(t, qemu.NVMe, "vmdk", l.Image)},
	}}
	vpc := newNetwork(t, gateway+"/"+bits)
	vpc.resolve(gateway, nil)
	vpc.host("169.254.169.123")
	// The mock's paths hold this MAC address.
	i.addCard("0e:49:61:0f:c3:11", vpc, lease{address: address, router: gateway, dns: gateway, hostname: name, domain: domain, mtu: 9001})
	i.serve(metadataAddress, metadataMock(t, object{
		"metadata": object{"values": object{
			"instance-id": id, "hostname": name + "." + domain, "local-hostname": name + "." + domain, "mac-local-hostname": name + "." + domain,
			"local-ipv4": own, "mac-local-ipv4s": own, "mac-subnet-ipv4-cidr-block": netip.MustParsePrefix(address).Masked().String(),
			"placement-availability-zone": "eu-west-1b", "placement-region": "eu-west-1",
		}},
		"dynamic": object{"values": object{
			"instance-identity-document": object{"instanceId": id, "privateIp": own, "availabilityZone": "eu-west-1b", "region": "eu-west-1"},
		}},
		"userdata": object{"values": object{"userdata": base64.StdEncoding.EncodeToString([]byte(l.UserData))}},
	}))
	return i
}

// metadataMock runs AWS's own, which can listen only at a port, on loopback.
func metadataMock(t *testing.T, config object) http.Handler {
	const module = "github.com/aws/amazon-ec2-metadata-mock"
	program := standin.Compile(t, gobuild.Recipe{
		Name: "aemm", Modules: []string{module}, Version: "v1.13.0", Programs: []gobuild.Program{{Name: "aemm", Package: module + "/cmd/ec2-metadata-mock"}},
	})["aemm"]
	home, address := t.TempDir(), harness.FreeAddresses(t, 1)[0]
	path := filepath.Join(home, "config.json")
	harness.Must(t, os.WriteFile(path, []byte(jsonOf(t, config)), 0o600))
	host, port, _ := net.SplitHostPort(address)
	cmd := exec.CommandContext(t.Context(), program, "--hostname", host, "--port", port, "--imdsv2", "--config-file", path)
	cmd.Env = []string{"HOME=" + home}
	harness.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test has killed it.
	harness.Eventually(t, time.Minute, "AWS's metadata mock", func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
		}
		return err
	})
	// The mock has only the latest version of the API, and cloud-init asks for one by its date.
	dated := regexp.MustCompile(`^/\d{4}-\d\d-\d\d/`)
	return &httputil.ReverseProxy{Transport: &http.Transport{}, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.Path = "http", address, dated.ReplaceAllString(r.In.URL.Path, "/latest/")
	}}
}
