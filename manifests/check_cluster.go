package manifests

import (
	"regexp"
	"strings"
)

func (c Cluster) check(r *report, p keyPath) {
	c.Network.check(r, p.key("network"))
	c.Endpoint.check(r, p.key("endpoint"))
	r.checkArgs(c.APIServer.Args, p.key("apiServer", "args"))
	r.checkArgs(c.ControllerManager.Args, p.key("controllerManager", "args"))
	r.checkArgs(c.Scheduler.Args, p.key("scheduler", "args"))
	r.checkArgs(c.Etcd.Args, p.key("etcd", "args"))
	checkChoice(r, p.key("kubeProxy", "mode"), c.KubeProxy.Mode, "a mode of kube-proxy", "nftables", "iptables", "ipvs", "none")
	if c.KubeProxy.Mode == "none" && len(c.KubeProxy.Config) > 0 {
		r.fail(p.key("kubeProxy", "config"), "has no effect, since mode none runs no kube-proxy; remove one of the two")
	}
	c.MetadataService.check(r, p.key("metadataService"))
	c.DNS.check(r, c.Network, p.key("dns"))
	c.APIServer.check(r, p.key("apiServer"))
	c.checkPrograms(r, p)
	r.checkSpan(p.key("certificateLife"), c.CertificateLife, leastCertificateLife, usualCertificateLife, "720h")
	c.checkSecrets(r)
	c.checkRegistries(r, p.key("registries"))
	c.checkImageRepository(r, p.key("imageRepository"))
	c.Proxy.check(r, p.key("proxy"))
	c.Node.check(r, p.key("node"))
}

func (e Endpoint) check(r *report, p keyPath) {
	if e.PublicName != "" {
		r.checkHostPort(p.key("publicName"), e.PublicName)
	}
	mode, address := p.key("mode"), p.key("address")
	checkChoice(r, mode, e.Mode, "an endpoint mode", EndpointLocal, EndpointExternal, EndpointVIP, EndpointLB)
	if !r.sound(mode, address) {
		return
	}
	switch {
	case e.Mode == EndpointExternal && e.Address == "":
		r.fail(mode, "external needs the outside balancer; add address: HOST or HOST:PORT")
	case e.Mode == EndpointExternal:
		r.checkHostPort(address, e.Address)
	case e.Mode == EndpointVIP && e.Address == "":
		r.fail(mode, "vip needs the virtual IP; add an address that is free on the control planes' network")
	case e.Mode == EndpointVIP:
		if _, err := parseAddress(e.Address); err != nil {
			r.fail(address, "%v", err)
		}
	case e.Address != "":
		r.fail(address, "has no effect in mode %s; set mode to external or vip, or give the name as publicName", e.Mode)
	}
}

var flagName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)

func (r *report) checkArgs(args map[string]string, p keyPath) {
	for _, name := range sortedKeys(args) {
		if !flagName.MatchString(name) {
			r.failKey(p.key(name), "%s is not a flag's name; write name: value, with no leading dashes", quote(name))
		}
		if strings.ContainsRune(args[name], 0) {
			r.fail(p.key(name), "a command line cannot hold a NUL character; remove it")
		}
	}
}
