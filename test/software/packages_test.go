//go:build cluster

package software

import (
	"strings"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/test/harness"
)

// listed has no service that would act on the host's devices, which a container node shares.
const listed = "at, chrony, cron, fail2ban, gawk, libfakeroot, lldpd, logrotate, nagios-nrpe-server, nginx, prometheus-node-exporter, rsyslog, snmpd, sysstat, tcpdump, zabbix-agent"

func servicesRun(n node) {
	for unit := range strings.FieldsSeq(`atd chrony cron fail2ban lldpd logrotate.timer nagios-nrpe-server nginx prometheus-node-exporter
		rsyslog snmpd sysstat zabbix-agent`) {
		n.expect("systemctl is-active "+unit+" || journalctl -b -n 8 -u "+unit, "active")
	}
	n.expect("curl -s 127.0.0.1:9100/metrics | grep -c ^node_load1; ps -o user:20= -p $(systemctl show -P MainPID prometheus-node-exporter)", "2\nprometheus")
	n.expect("curl -s 127.0.0.1 | grep -om1 'Welcome to nginx'", "Welcome to nginx")
	n.expect("logger from a test; grep -om1 'from a test' /var/log/syslog", "from a test")
	n.expect("fail2ban-client ping", "Server replied: pong")
	n.expect("systemctl start logrotate.service", "")
}

func scriptsHaveHadTheirEffect(n node) {
	pins, err := lock.Read(n.Path(lock.Name))
	harness.Must(n.t, err)
	if pins.Version != lock.VersionWithAccounts || pins.Accounts.Users["prometheus"] == 0 || pins.Accounts.Users["tcpdump"] != 984 {
		n.t.Errorf("lock %d pins %v", pins.Version, pins.Accounts)
	}
	n.Run("build", "--locked", "--format", "raw")
	n.expect("(sleep 1; curl -s 127.0.0.1 >/dev/null) & timeout 5 tcpdump -n -c 1 -i lo port 80 2>&1 | grep captured", "1 packet captured")
	n.expect("readlink -f /usr/bin/awk; stat -c '%U:%G %a' /usr/bin/crontab /var/lib/prometheus", "/usr/bin/gawk\nroot:crontab 2755\nprometheus:prometheus 755")
	n.expect("echo '@yearly true' | runuser -u kiln -- crontab - && ls /var/spool/cron/crontabs", "kiln")
	n.expect("ldconfig -p | grep -c libfakeroot-0.so", "1")
	n.expect("journalctl -b -q -p warning -t systemd-tmpfiles -t systemd-sysusers", "")
	// As on a node from before these packages: it has its own account files, and a folder that root owns.
	const ids = "id prometheus; id tcpdump; id statd; getent group crontab; stat -c %U /var/lib/prometheus"
	n.expect(`sed -i '/^\(prometheus\|tcpdump\|statd\|crontab\):/d' /etc/passwd /etc/shadow /etc/group /etc/gshadow; chown root /var/lib/prometheus
		systemd-sysusers 2>/dev/null; systemd-tmpfiles --create kiln-packages.conf; `+ids, n.sh(ids))
}
