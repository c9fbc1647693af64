#!/bin/sh
# nft 1.1.2 and later describe a set declared with "type", and a map without a name, in a way that crashes
# every older nft on the node, such as Calico's or Istio's. This has kube-proxy's rules say the same otherwise.
case $* in
*"-f -") ;;
*) exec /usr/sbin/nft "$@" ;;
esac
{
  mawk '
$1 == "add" && ($2 == "set" || $2 == "map") && $7 == "type" {
  $7 = "typeof"
  gsub(/ ipv4_addr /, " ip daddr ")
  gsub(/ ipv6_addr /, " ip6 daddr ")
  gsub(/ inet_proto /, " meta l4proto ")
  gsub(/ inet_service /, " th dport ")
}

# One endpoint of N is chosen by N rules, as in the mode iptables: the first takes 1/N, the second 1/(N-1) of the rest.
$1 == "add" && $2 == "rule" && match($0, /(dnat ip6? addr \. port to )?numgen random mod [0-9]+ v?map \{ [^}]* \}$/) {
  rule = substr($0, 1, RSTART - 1)
  choice = substr($0, RSTART)
  n = split(substr(choice, index(choice, "{") + 2), elements, " , ")
  for (i = 1; i <= n; i++) {
    split(elements[i], words, " ")
    action = words[3] " " words[4]
    if (choice ~ /^dnat ip6/) action = "dnat to [" words[3] "]:" words[5]
    else if (choice ~ /^dnat/) action = "dnat to " words[3] ":" words[5]
    print rule (i < n ? "numgen random mod " (n - i + 1) " 0 " : "") action
  }
  next
}

{ print }' ||
    # nft must not take half of a transaction for the whole.
    echo '('
} | /usr/sbin/nft "$@"
