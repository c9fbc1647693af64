package manifests

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
)

var certificatesPath = pathOf("cluster", "apiServer", "certificates")

// isServerName reports whether text is a DNS name, or a wildcard for one label.
func isServerName(text string) bool {
	return isDomain(strings.TrimPrefix(text, "*.")) && strings.Trim(text, "0123456789.") != ""
}

// covers matches as the API server does when it chooses a certificate.
func covers(pattern, host string) bool {
	_, parent, _ := strings.Cut(host, ".")
	return pattern == host || pattern == "*."+parent
}

// names are those that the API server serves the certificate for, as far as they are known.
func (c NamedCertificate) names(secrets SecretValues) []string {
	block, _ := pem.Decode(secrets.Of(c.Certificate))
	if len(c.Names) > 0 || block == nil {
		return c.Names
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil
	}
	return append(leaf.DNSNames, leaf.Subject.CommonName)
}

// ServesOwnCertificate reports whether a client that asks for host gets one of
// the user's certificates, which the cluster's CA has not signed.
func (m Manifest) ServesOwnCertificate(host string) bool {
	return slices.ContainsFunc(m.Cluster.APIServer.Certificates, func(c NamedCertificate) bool {
		return slices.ContainsFunc(c.names(m.Secrets), func(name string) bool { return covers(name, strings.ToLower(host)) })
	})
}

func (a APIServer) checkCertificates(r *report) {
	taken := map[string]bool{}
	for i, c := range a.Certificates {
		p := certificatesPath.index(i)
		c.Certificate.require(r, p.key("certificate"))
		c.Key.require(r, p.key("key"))
		for j, name := range c.Names {
			if !isServerName(name) {
				r.fail(p.key("names").index(j), "%s is not a DNS name, the only thing that a client can ask for; write it in lower case, or put an address in certSANs", quote(name))
			} else if taken[name] {
				r.fail(p.key("names").index(j), "%s has a certificate already; keep one", name)
			}
			taken[name] = true
		}
	}
}

// checkCertificateValues checks the named certificates as far as their secrets have been read.
func (m Manifest) checkCertificateValues(r *report) {
	internal := []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + m.Cluster.Network.DNSDomain}
	for i, c := range m.Cluster.APIServer.Certificates {
		p := certificatesPath.index(i)
		for _, name := range c.names(m.Secrets) {
			if slices.ContainsFunc(internal, func(host string) bool { return covers(name, host) }) {
				r.fail(p, "would be served for %s, where pods expect the cluster's own certificate; list only public names in names", name)
			}
		}
		certificate, key := m.Secrets.Of(c.Certificate), m.Secrets.Of(c.Key)
		if certificate == nil || key == nil {
			continue
		}
		pair, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			r.fail(p, "the certificate and its key do not make a pair (%s); give both in PEM, the server's certificate first and the key without a passphrase", strings.TrimPrefix(err.Error(), "tls: "))
			continue
		}
		for j, name := range c.Names {
			if !slices.ContainsFunc(pair.Leaf.DNSNames, func(has string) bool { return covers(strings.ToLower(has), name) }) {
				r.fail(p.key("names").index(j), "the certificate is not valid for %s, only for %s; remove the name, or give another certificate", name, quote(strings.Join(pair.Leaf.DNSNames, ", ")))
			}
		}
	}
}
