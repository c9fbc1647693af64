package manifests

import (
	"net/netip"
	"net/url"
	"regexp"
	"strings"
)

// AnyRegistry is the key in Cluster.Registries for every registry that has no entry.
const AnyRegistry = "*"

// Registry says how nodes pull from one registry.
type Registry struct {
	// Mirrors are URLs to try in turn before the registry itself. A path is a prefix of the repository's name.
	Mirrors []string `json:"mirrors,omitempty"`
	// MirrorsOnly keeps nodes from ever asking the registry itself.
	MirrorsOnly bool `json:"mirrorsOnly,omitempty"`
	// Blocked refuses every pull from the registry.
	Blocked bool `json:"blocked,omitempty"`
	// CA is a certificate authority to trust for this host, in PEM.
	CA string `json:"ca,omitempty"`
	// Insecure accepts any certificate from this host, or plain HTTP.
	Insecure bool `json:"insecure,omitempty"`
	// Username is the name that nodes log in to this host with.
	Username string `json:"username,omitempty"`
	Password Secret `json:"password,omitzero"`
}

// Proxy is the HTTP proxy of containerd and the kubelet.
type Proxy struct {
	// HTTP is the URL of the proxy for plain HTTP.
	HTTP string `json:"http,omitempty"`
	// HTTPS is the URL of the proxy for HTTPS.
	HTTPS string `json:"https,omitempty"`
	// NoProxy lists hosts, .domains and ranges to reach directly, beside the cluster's own.
	NoProxy []string `json:"noProxy,omitempty"`
	// Username is the name that nodes log in to the proxy with.
	Username string `json:"username,omitempty"`
	Password Secret `json:"password,omitzero"`
}

var repositoryPath = regexp.MustCompile(`^(/[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*)*$`)

func (c Cluster) checkRegistries(r *report, p keyPath) {
	for _, host := range sortedKeys(c.Registries) {
		reg, p := c.Registries[host], p.key(host)
		hasAccess := reg.CA != "" || reg.Insecure || reg.Username != "" || reg.Password != Secret{}
		switch {
		case host != AnyRegistry && !isRegistryHost(host):
			r.failKey(p, `is not a registry; write HOST or HOST:PORT in lower case, as in an image's name, or "*"`)
		case host == "index.docker.io" || host == "registry-1.docker.io":
			r.failKey(p, "is not the name that containerd looks up; write docker.io")
		case host == AnyRegistry && hasAccess:
			r.failKey(p, "a CA, a login or insecure is for one host; give that host an entry of its own")
		case reg.Blocked && (hasAccess || len(reg.Mirrors) > 0 || reg.MirrorsOnly):
			r.fail(p.key("blocked"), "leaves the other settings of this registry without effect; remove them, or use mirrorsOnly")
		case reg.MirrorsOnly && len(reg.Mirrors) == 0 && r.sound(p):
			r.fail(p.key("mirrorsOnly"), "needs a mirror; add mirrors, or use blocked")
		case reg.Insecure && reg.CA != "":
			r.fail(p.key("insecure"), "would accept any certificate, whatever ca says; keep one of the two")
		default:
			r.checkLogin(reg.Username, reg.Password, p)
		}
		if reg.CA != "" {
			r.checkCertificates(p.key("ca"), reg.CA)
		}
		checkList(r, p.key("mirrors"), reg.Mirrors, func(p keyPath, text string) {
			switch u := r.checkServerURL(p, text, "that host's entry"); {
			case u == nil:
			case u.Path == "/v2" || strings.HasPrefix(u.Path, "/v2/"):
				r.fail(p, "Kiln adds /v2 itself; write %s://%s%s", u.Scheme, u.Host, u.Path[3:])
			case !repositoryPath.MatchString(u.Path):
				r.fail(p, "%s cannot begin a repository's name; use lower-case letters, digits, dashes and slashes", quote(u.Path))
			case c.Registries[u.Host].Blocked:
				r.fail(p, "%s is blocked; remove the mirror or the block", u.Host)
			}
		})
	}
}

// isRegistryHost follows image names, in which a first part with no dot or port is a user of docker.io.
func isRegistryHost(text string) bool {
	return isHostPort(text) && text == strings.ToLower(text) && (strings.ContainsAny(text, ".:") || text == "localhost")
}

func isHostPort(text string) bool {
	trial := newReport("")
	trial.checkHostPort(pathOf("host"), text)
	return len(trial.problems) == 0
}

// checkServerURL never repeats the text, which may hold a password. It returns nil after a message.
func (r *report) checkServerURL(p keyPath, text, loginPlace string) *url.URL {
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		r.fail(p, "must not hold a login; give username and password in %s", loginPlace)
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || !isHostPort(u.Host) || strings.ContainsAny(text, "?#"):
		r.fail(p, "is not a server's URL; write it like https://host.example.com:5000")
	case u.Host != strings.ToLower(u.Host):
		r.fail(p, "write the host in lower case")
	default:
		return u
	}
	return nil
}

func (r *report) checkLogin(username string, password Secret, p keyPath) {
	switch {
	case !r.sound(p.key("username"), p.key("password")):
	case username == "" && password != Secret{}:
		r.fail(p.key("password"), "needs a username; add one")
	case username != "" && password == Secret{}:
		r.fail(p.key("username"), "needs a password; add password: {file: PATH} or {env: NAME}")
	case strings.Contains(username, ":") || strings.ContainsFunc(username, unprintable):
		r.fail(p.key("username"), "an HTTP login cannot hold a colon or a control character in the name; use another account")
	}
}

func (proxy Proxy) check(r *report, p keyPath) {
	for key, text := range map[string]string{"http": proxy.HTTP, "https": proxy.HTTPS} {
		if text == "" {
			continue
		}
		if u := r.checkServerURL(p.key(key), text, "cluster.proxy"); u != nil && u.Path != "" {
			r.fail(p.key(key), "a proxy's URL has no path; write %s://%s", u.Scheme, u.Host)
		}
	}
	r.checkLogin(proxy.Username, proxy.Password, p)
	checkList(r, p.key("noProxy"), proxy.NoProxy, func(p keyPath, text string) {
		if _, err := netip.ParsePrefix(text); err != nil && !isHostPort(strings.TrimPrefix(strings.TrimPrefix(text, "*."), ".")) {
			r.fail(p, "%s is not a host, a .domain or a range; give each as an item of its own", quote(text))
		}
	})
	if proxy.HTTP == "" && proxy.HTTPS == "" && (proxy.Username != "" || len(proxy.NoProxy) > 0) && r.sound(p) {
		r.fail(p, "names no proxy; add http, https or both")
	}
}

func (c Cluster) checkImageRepository(r *report, p keyPath) {
	host, _, _ := strings.Cut(c.ImageRepository, "/")
	if c.ImageRepository != "" && (!isRegistryHost(host) || !repositoryPath.MatchString(c.ImageRepository[len(host):]) || c.ImageRepository == "docker.io") {
		r.fail(p, "%s is not a repository's prefix; write HOST or HOST/PATH, such as registry.example.com/k8s", quote(c.ImageRepository))
	}
}

// completePulling drops the slash that ends many a pasted URL.
func (c *Cluster) completePulling() {
	for _, reg := range c.Registries {
		for i, mirror := range reg.Mirrors {
			reg.Mirrors[i] = strings.TrimSuffix(mirror, "/")
		}
	}
	for _, text := range []*string{&c.Proxy.HTTP, &c.Proxy.HTTPS, &c.ImageRepository} {
		*text = strings.TrimSuffix(*text, "/")
	}
}
