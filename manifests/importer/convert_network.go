package importer

import (
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"github.com/kiln/kiln/manifests/importer/internal/hiera"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

var (
	defaultRouteFact = regexp.MustCompile(`^(ansible_(facts\.)?default_ipv4\.address|ipaddress|networking\.ip)$`)
	interfaceFact    = regexp.MustCompile(`^(?:ansible_(?:facts\.)?(.+)\.ipv4\.address|ipaddress_(.+)|networking\.interfaces\.['"]?(.+?)['"]?\.(?:ip|bindings\.0\.address))$`)
	dottedDigits     = regexp.MustCompile(`^\d+(\.\d+){3}$`)
	// numericEnd matches what no host's name is, such as the remains of an address.
	numericEnd = regexp.MustCompile(`(^|\.)\d+\.?$|^$|:`)
)

// address turns a fact into Kiln's way to say the same.
func (u use) address(v any) any {
	fact, ok := v.(vars.Unknown)
	if !ok {
		return map[string]any{"ip": word(v)}
	}
	m := interfaceFact.FindStringSubmatch(fact.Fact)
	switch {
	case defaultRouteFact.MatchString(fact.Fact):
		u.variable.settle(Default, "a node takes the address of its default route")
	case m != nil:
		return map[string]any{"ipFrom": map[string]any{"interface": m[1] + m[2] + m[3]}}
	default:
		u.unresolved(v, "node.ipFrom")
	}
	return nil
}

// sshAddress takes the address that Ansible dials for the machine's own, unless it is plainly a forwarded port.
func (u use) sshAddress(v any) any {
	if u.run.sharing == nil {
		u.run.sharing = map[string]int{}
		for _, h := range u.run.hosts {
			u.run.sharing[vars.Text(h.value(u.def.Name))]++
		}
	}
	text := word(v)
	forwarded := u.run.sharing[text] > 1 && (u.host.lookup("ansible_port") != nil || u.host.lookup("ansible_ssh_port") != nil)
	if !dottedDigits.MatchString(text) || strings.HasPrefix(text, "127.") || forwarded {
		u.variable.settle(NotNeeded, u.run.table.advise("<ssh>"))
		return nil
	}
	u.run.change("<dialled>")
	return map[string]any{"ip": text}
}

// member finds the machine's address in etcd_initial_cluster.
func (u use) member(v any) any {
	members := hiera.Members(v)
	if members == nil {
		u.run.refuse(u.def, "is not NAME=URL,NAME=URL, so the control planes are not known; correct it")
	}
	u.variable.serve("nodes")
	for _, m := range members {
		name := strings.ToLower(m.Name)
		address, err := netip.ParseAddr(m.Host)
		switch {
		case !strings.HasPrefix(u.host.name+".", name+".") && !strings.HasPrefix(name, u.host.name+"."):
		case dottedDigits.MatchString(m.Host):
			return map[string]any{"ip": m.Host}
		case err != nil && numericEnd.MatchString(m.Host):
			u.run.refuse(u.def, "%q is neither an address nor a name, so the address of %s is not known; correct it", m.Host, m.Name)
		case address.Is6():
			u.lose("the members' IPv6 addresses are left out, since a node's own address is IPv4; set nodes.*.ip")
			u.run.warn(u.def.At, "the address %s of %s is left out, since a node's own address is IPv4; set nodes.%s.ip", m.Host, m.Name, u.host.name)
		case u.host.lookup(hiera.Prefix+"etcd_ip") == nil:
			u.run.warn(u.def.At, "%s is given by a name, which Kiln does not look up; set nodes.%s.ip unless it is the address of its default route", m.Name, u.host.name)
		}
	}
	return nil
}

// timeServers takes lines such as "ntp.example.com iburst", or a mapping from each server to its options.
func (u use) timeServers(v any) any {
	lines := words(v)
	if servers, ok := v.(map[string]any); ok {
		lines = vars.Keys(servers)
	}
	var all []any
	for _, line := range lines {
		if server, _, _ := strings.Cut(strings.TrimSpace(line), " "); server != "" {
			all = append(all, strings.ToLower(server))
		}
	}
	return u.orNil(all)
}

// secretRef stands where a password would, and has the report say so.
func (u use) secretRef(variable, what string) map[string]any {
	u.run.change("The password for " + what + " is not copied. Put it in the environment variable " + variable + ".")
	return map[string]any{"env": variable}
}

// proxy splits the login from a proxy's URL. It cuts at the last @, since a password may hold anything.
func (u use) proxy(v any) any {
	scheme, rest, ok := strings.Cut(word(v), "://")
	if !ok {
		scheme, rest = "http", scheme
	}
	key, at := "http", strings.LastIndexByte(rest, '@')
	if strings.Contains(u.def.Name, "https") {
		key = "https"
	}
	proxy := map[string]any{key: scheme + "://" + strings.TrimSuffix(rest[at+1:], "/")}
	if user, _, hasPassword := strings.Cut(rest[:max(at, 0)], ":"); hasPassword {
		if plain, err := url.PathUnescape(user); err == nil {
			user = plain
		}
		proxy["username"], proxy["password"] = user, u.secretRef("PROXY_PASSWORD", "the proxy")
	} else if at >= 0 {
		u.lose("its login is not copied; give cluster.proxy a username and a password")
	}
	return proxy
}

func (u use) noProxy(v any) any {
	var all []any
	for _, name := range words(v) {
		// Kiln's own list has these.
		if ip, _ := netip.ParseAddr(name); name != "localhost" && !ip.IsLoopback() {
			all = append(all, strings.TrimPrefix(name, "*"))
		}
	}
	return u.orNil(all)
}
