package manifests

import (
	"encoding/json"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	fileName     = regexp.MustCompile(`^\w[\w.-]{0,99}$`)
	auditFile    = regexp.MustCompile(`^/var(/\w[\w.-]*){2,}$`)
	resourceName = regexp.MustCompile(`^[a-z0-9]+(\.[a-z0-9-]+)*$`)
	// unencryptable are stored under another name, or are no resources of the API.
	unencryptable = regexp.MustCompile(`^(apiserveripinfo|serviceipallocations|servicenodeportallocations|\w+\.(extensions|events\.k8s\.io))$`)
)

const maxIssuers = 64

func (a APIServer) check(r *report, p keyPath) {
	for _, name := range sortedKeys(a.Files) {
		if !fileName.MatchString(name) {
			r.failKey(p.key("files", name), "%s cannot name a file; use letters, digits, dashes and dots", quote(name))
		}
		a.Files[name].require(r, p.key("files", name))
	}
	a.checkAuthorization(r, p.key("authorizationModes"))
	checkList(r, p.key("certSANs"), a.CertSANs, func(p keyPath, name string) {
		if ip, err := netip.ParseAddr(name); ip.Zone() != "" || err != nil && !isServerName(name) {
			r.fail(p, "%s is neither a DNS name nor an IP address; write it in lower case, without a port", quote(name))
		}
	})
	a.checkCertificates(r)
	a.Audit.check(r)
	a.PodSecurity.check(r, p.key("podSecurity"))
	a.checkOIDC(r, p.key("oidc"))
	a.Encryption.check(r, p.key("encryption"))
}

func (s Secret) require(r *report, p keyPath) {
	if s == (Secret{}) && r.sound(p) {
		r.fail(p, "is required; write {file: PATH} or {env: NAME}")
	}
}

func (a APIServer) checkAuthorization(r *report, p keyPath) {
	checkList(r, p, a.AuthorizationModes, func(p keyPath, mode string) {
		if mode == "AlwaysAllow" {
			r.fail(p, "AlwaysAllow makes the API server refuse the anonymous probes of kubeadm and the balancers; grant rights with RBAC")
		}
		checkChoice(r, p, mode, "an authorization mode", "Node", "RBAC", "Webhook", "ABAC")
		flag := map[string]string{"Webhook": "authorization-webhook-config-file", "ABAC": "authorization-policy-file"}[mode]
		if flag != "" && a.Args[flag] == "" {
			r.fail(p, "%s needs its file; add it to cluster.apiServer.files, and name it in args as %s", mode, flag)
		}
	})
	if modes := a.AuthorizationModes; len(modes) > 0 && r.sound(p) && (!slices.Contains(modes, "Node") || !slices.Contains(modes, "RBAC")) {
		r.fail(p, "must include Node and RBAC, without which no node can join; add them")
	}
}

func (a Audit) check(r *report) {
	p := auditPath
	if !a.Enabled {
		if len(a.Rules)+len(a.Policy) > 0 || a.Path != "" || a.MaxAge|a.MaxBackups|a.MaxSize != 0 {
			r.fail(p, "has no effect while the audit log is off; add enabled: true")
		}
		return
	}
	if a.Path != "-" && !auditFile.MatchString(a.Path) {
		r.fail(p.key("path"), "%s cannot hold the audit log; name a file in a folder below /var, or - for the pod's log", quote(a.Path))
	}
	for key, n := range map[string]int{"maxAge": a.MaxAge, "maxBackups": a.MaxBackups, "maxSize": a.MaxSize} {
		if n < 0 {
			r.fail(p.key(key), "is negative; use 0 for no limit")
		}
	}
	rules, at := a.Rules, p.key("rules")
	if len(a.Policy) > 0 {
		if len(rules) > 0 {
			r.fail(at, "add to Kiln's policy, which policy replaces; move them into policy")
			return
		}
		if at = p.key("policy", "rules"); json.Unmarshal(a.Policy["rules"], &rules) != nil || len(rules) == 0 {
			r.fail(at, "the API server refuses a policy without a list of rules; add one, such as - level: Metadata")
			return
		}
	}
	for i, rule := range rules {
		checkChoice(r, at.index(i).key("level"), asText(rule["level"]), "an audit level", "None", "Metadata", "Request", "RequestResponse")
	}
}

func (s PodSecurity) check(r *report, p keyPath) {
	for key, level := range map[string]string{"enforce": s.Enforce, "audit": s.Audit, "warn": s.Warn} {
		if level != "" {
			checkChoice(r, p.key(key), level, "a level of pod security", "privileged", "baseline", "restricted")
		}
	}
	checkList(r, p.key("exemptNamespaces"), s.ExemptNamespaces, func(p keyPath, name string) {
		if !dnsLabel.MatchString(name) {
			r.fail(p, "%s cannot name a namespace; use lower-case letters, digits and dashes", quote(name))
		}
	})
}

func (a APIServer) checkOIDC(r *report, p keyPath) {
	if len(a.OIDC) > maxIssuers {
		r.fail(p, "lists %d providers, and the API server takes %d; remove some", len(a.OIDC), maxIssuers)
		return
	}
	for i, o := range a.OIDC {
		p := p.index(i)
		switch u, err := url.Parse(o.IssuerURL); {
		case err != nil || u.Scheme != "https" || !isHostPort(u.Host) || strings.ContainsAny(o.IssuerURL, "@?#"):
			r.fail(p.key("issuerURL"), "is not an issuer's URL; write https://HOST or https://HOST/PATH, as in the iss claim of its tokens")
		case slices.ContainsFunc(a.OIDC[:i], func(other OIDC) bool { return other.IssuerURL == o.IssuerURL }):
			r.fail(p.key("issuerURL"), "%s is listed twice; keep one", quote(o.IssuerURL))
		}
		if o.ClientID == "" {
			r.fail(p.key("clientID"), "is required; give the audience of the provider's tokens")
		}
		if o.CA != "" {
			r.checkCertificates(p.key("ca"), o.CA)
		}
		if o.GroupsPrefix != "" && o.GroupsClaim == "" {
			r.fail(p.key("groupsPrefix"), "has no effect without groupsClaim; add that")
		}
		if _, unnamed := o.RequiredClaims[""]; unnamed {
			r.fail(p.key("requiredClaims"), "holds a claim without a name; name it")
		}
	}
}

func (e Encryption) check(r *report, p keyPath) {
	checkChoice(r, p.key("provider"), e.Provider, "a provider of encryption", "secretbox", "none")
	if e.Provider == "none" && len(e.Resources) > 0 {
		r.fail(p.key("resources"), "has no effect, since the provider none encrypts nothing; remove one of the two")
	}
	checkList(r, p.key("resources"), e.Resources, func(p keyPath, name string) {
		if !resourceName.MatchString(name) && (name != "*.*" || len(e.Resources) > 1) {
			r.fail(p, `%s is not a resource; write it like secrets or widgets.example.com, or give "*.*" alone`, quote(name))
		} else if unencryptable.MatchString(name) {
			r.fail(p, "the API server refuses to encrypt %s; remove it, and for events write events", name)
		}
	})
}
