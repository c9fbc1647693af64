package host

import (
	"context"
	"os"
	"strings"
)

const (
	// ResolvConf is systemd-resolved's list of all the servers that it knows.
	ResolvConf = "/run/systemd/resolve/resolv.conf"
	// OwnResolvConf has only the servers given to SetResolver. It is on the disk,
	// since the kubelet's configuration goes on naming it.
	OwnResolvConf = "/var/lib/kiln/resolv.conf"
	resolvedConf  = "/run/systemd/resolved.conf.d/60-kiln.conf"
)

// SetResolver has the machine ask these servers and search these domains, ahead
// of what DHCP says. Each is one word.
func SetResolver(ctx context.Context, servers, domains []string) error {
	if len(servers)+len(domains) == 0 && !Exists(resolvedConf) {
		return nil
	}
	search := strings.Join(domains, " ")
	conf := "[Resolve]\nDomains=" + search + "\n"
	if len(servers) > 0 {
		// ~. routes every name to these servers, in place of a link's.
		conf += "Domains=~.\nDNS=" + strings.Join(servers, " ") + "\n"
		own := "nameserver " + strings.Join(servers, "\nnameserver ") + "\n"
		if search != "" {
			own += "search " + search + "\n"
		}
		if _, err := WriteFile(OwnResolvConf, []byte(own), 0o644); err != nil {
			return err
		}
	}
	changed, err := WriteFile(resolvedConf, []byte(conf), 0o644)
	if changed && err == nil {
		if err = Systemctl(ctx, "restart", "systemd-resolved.service"); err != nil {
			// So that the next try restarts it too.
			_ = os.Remove(resolvedConf)
		}
	}
	return err
}
