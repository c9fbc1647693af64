# shellcheck shell=sh

# cloud-init notes a module as done before it runs it, and flushes nothing, so a
# power cut can keep the note and lose the ticket. The user's commands are not
# repeated, since they may restart the machine.
[ -s /etc/kiln/ticket.json ] || [ ! -e /etc/kiln/ticket.json ] || kiln-boot repair cloud-init || true
given=/var/lib/cloud/instance/user-data.txt.i vendors=/var/lib/cloud/instance/vendor-data.txt.i
if [ ! -s /etc/kiln/ticket.json ] && [ -e /var/lib/cloud/data/instance-id ] &&
  { [ ! -s $given ] || grep -qsF /etc/kiln/ticket.json $given $vendors; }; then
  find /var/lib/cloud/instances -path '*/sem/*' ! -name config_scripts_user -delete
  rm /var/lib/cloud/data/instance-id
fi

# The platform's own time servers, which its DHCP may not offer.
read -r found </run/cloud-init/cloud.cfg
case $found in
*Ec2*) servers=169.254.169.123 ;;
*Azure*) servers=time.windows.com ;;
*GCE*) servers=169.254.169.254 ;;
*Hetzner*) servers='ntp1.hetzner.de ntp2.hetzner.com ntp3.hetzner.net' ;;
*) servers= ;;
esac
if [ -n "$servers" ]; then
  mkdir -p /run/systemd/timesyncd.conf.d /run/chrony-dhcp
  printf '[Time]\nFallbackNTP=%s\n' "$servers" >/run/systemd/timesyncd.conf.d/55-platform.conf
  for server in $servers; do echo "server $server iburst"; done >/run/chrony-dhcp/platform.sources
  systemctl try-restart --no-block systemd-timesyncd.service || true
fi

# The initrd has no network drivers, and some datasources look for a card only once.
case $found in
*NoCloud* | *ConfigDrive*) ;;
*) udevadm settle --timeout 30 ;;
esac
