# shellcheck shell=sh

# cloud-init's files take the place of the image's rule for DHCP, and with them
# networkd would ignore the lease's MTU.
for file in /etc/systemd/network/10-cloud-init-*.network; do
  if [ -s "$file" ] && ! grep -qE '^(MTUBytes|UseMTU)=' "$file"; then
    folder=/run/systemd/network/${file##*/}.d
    mkdir -p "$folder" && printf '[DHCPv4]\nUseMTU=yes\n' >"$folder/50-kiln.conf"
  fi
done
