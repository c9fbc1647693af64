# shellcheck shell=sh

# cloud-init notes a module as done before it runs it, and flushes nothing, so a
# power cut can keep the note and lose the ticket. The user's commands are not
# repeated, since they may restart the machine.
[ -s /etc/kiln/ticket.json ] || [ ! -e /etc/kiln/ticket.json ] || kiln-boot repair cloud-init || true
given=/var/lib/cloud/instance/user-data.txt.i
if [ ! -s /etc/kiln/ticket.json ] && [ -e /var/lib/cloud/data/instance-id ] &&
  { [ ! -s $given ] || grep -qF /etc/kiln/ticket.json $given; }; then
  find /var/lib/cloud/instances -path '*/sem/*' ! -name config_scripts_user -delete
  rm /var/lib/cloud/data/instance-id
fi

# The initrd has no network drivers, and some datasources look for a card only once.
read -r found </run/cloud-init/cloud.cfg
case $found in
*NoCloud* | *ConfigDrive*) ;;
*) udevadm settle --timeout 30 ;;
esac
