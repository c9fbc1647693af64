package manifests

import (
	"cmp"
	"crypto/x509"
	"net"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
)

// RendezvousLayer is the layer with which control planes can host the rendezvous.
const RendezvousLayer = "rendezvous"

// HostURL is where the control plane with a name or an address serves the rendezvous.
func HostURL(host string) string { return "https://" + net.JoinHostPort(host, "7443") }

// hostURLs are those of a hosted rendezvous: the endpoint's, and then each control plane's that has an ip.
func hostURLs(m Manifest) []string {
	urls := []string{}
	if e := m.Cluster.Endpoint; e.Address != "" {
		urls = append(urls, HostURL(HostOf(e.Address)))
	}
	for _, name := range sortedKeys(m.Nodes) {
		if node := m.Nodes[name]; slices.Contains(node.Runs, ControlPlane) && node.IP.IsValid() && !slices.Contains(urls, HostURL(node.IP.String())) {
			urls = append(urls, HostURL(node.IP.String()))
		}
	}
	return urls
}

// MeetingPoint is the virtual IP, if a hosted rendezvous' URLs have that and too few others to name every control plane.
func MeetingPoint(m Manifest) (vip netip.Addr) {
	e, urls := m.Cluster.Endpoint, m.Rendezvous.URLs
	if m.Rendezvous.Hosted && e.Mode == EndpointVIP && slices.Contains(urls, HostURL(e.Address)) && len(urls) <= m.Count(ControlPlane) {
		vip, _ = netip.ParseAddr(e.Address) // The check reports it.
	}
	return vip
}

// OperatorURLs are those at which an operator may reach the rendezvous. A control plane's publicName
// or accessIP comes first, since its ip may be a private one.
func OperatorURLs(m Manifest) (urls []string) {
	for _, name := range sortedKeys(m.Nodes) {
		switch node := m.Nodes[name]; {
		case !m.Rendezvous.Hosted || !slices.Contains(node.Runs, ControlPlane):
		case node.PublicName != "":
			urls = append(urls, HostURL(node.PublicName))
		case node.AccessIP.IsValid():
			urls = append(urls, HostURL(node.AccessIP.String()))
		}
	}
	return append(urls, m.Rendezvous.URLs...)
}

// Backup has the control planes write backups on a schedule. It needs rendezvous.hosted.
type Backup struct {
	// Every is the time between two backups, from 30s. It defaults to 6h.
	Every string `json:"every,omitempty"`
	// Keep is how many stay. It defaults to 28.
	Keep int `json:"keep,omitempty"`
	// Recipients are the public keys of age that backups are encrypted to.
	Recipients []string `json:"recipients,omitempty"`
	// Folder is where they go in place of S3: a shared disk that every control plane has mounted.
	Folder string `json:"folder,omitempty"`
	S3     Bucket `json:"s3,omitzero"`
}

// Bucket is a place in S3-compatible storage.
type Bucket struct {
	// URL is https://HOST/BUCKET, or https://HOST/BUCKET/PREFIX.
	URL string `json:"url,omitempty"`
	// Region is what requests are signed for. It defaults to the one in an AWS host's name, or us-east-1.
	Region string `json:"region,omitempty"`
	// AccessKey defaults to {env: KILN_S3_ACCESS_KEY}.
	AccessKey Secret `json:"accessKey,omitzero"`
	// SecretKey defaults to {env: KILN_S3_SECRET_KEY}.
	SecretKey Secret `json:"secretKey,omitzero"`
	// CA is a certificate authority to trust for the host, in PEM.
	CA string `json:"ca,omitempty"`
}

// On reports whether backups are scheduled.
func (b Backup) On() bool { return len(b.Recipients) > 0 }

// Interval is Every.
func (b Backup) Interval() time.Duration {
	d, _ := time.ParseDuration(b.Every) // The check reports it.
	return d
}

var (
	backupPath = pathOf("cluster", "backup")
	awsRegion  = regexp.MustCompile(`^https://s3[.-](?:dualstack\.)?([a-z]+(?:-[a-z]+)+-\d+)\.amazonaws\.com`)
)

var hostedPath = pathOf("rendezvous", "hosted")

// Undecided reports whether the rendezvous is hosted only by default, and nothing says where.
func (d Document) Undecided() bool {
	_, given := d.origins[hostedPath]
	return !given && d.Manifest.Rendezvous.Hosted && len(d.Manifest.Rendezvous.URLs) == 0
}

func completeHosting(m *Manifest, r *report) {
	// A manifest that Kiln has written out always has urls, so it reads back as it was.
	if !r.given(hostedPath) && !r.given(pathOf("rendezvous", "urls")) {
		m.Rendezvous.Hosted = slices.Contains(m.Image.Layers, RendezvousLayer)
	}
	if m.Rendezvous.Hosted && len(m.Rendezvous.URLs) == 0 {
		m.Rendezvous.URLs = hostURLs(*m)
	}
	b := &m.Cluster.Backup
	if b.On() {
		b.Every = cmp.Or(b.Every, "6h")
		if !r.given(backupPath.key("keep")) {
			b.Keep = 28
		}
	}
	if s := &b.S3; s.URL != "" {
		s.URL = strings.TrimRight(s.URL, "/")
		// Not AWS's own variables, or each kiln apply would give the cluster the login of whoever runs it.
		s.AccessKey, s.SecretKey = cmp.Or(s.AccessKey, Secret{Env: "KILN_S3_ACCESS_KEY"}), cmp.Or(s.SecretKey, Secret{Env: "KILN_S3_SECRET_KEY"})
		if found := awsRegion.FindStringSubmatch(s.URL); found != nil {
			s.Region = cmp.Or(s.Region, found[1])
		}
		s.Region = cmp.Or(s.Region, "us-east-1")
	}
}

func checkHosting(m Manifest, r *report) {
	if m.Rendezvous.Hosted && m.Rendezvous.ThroughProxy {
		r.fail(pathOf("rendezvous", "throughProxy"), "is for a rendezvous outside the cluster; remove it, or rendezvous.hosted")
	}
	b := m.Cluster.Backup
	if !b.On() && b.Every == "" && b.Keep == 0 && b.Folder == "" && b.S3 == (Bucket{}) || !r.sound(backupPath) {
		return
	}
	switch {
	case !m.Rendezvous.Hosted:
		r.failKey(backupPath, "needs rendezvous.hosted: true; beside kiln serve, run kiln backup --every")
	case !b.On():
		r.failKey(backupPath, "needs recipients, since a backup is always encrypted; add the age1... that age-keygen prints")
	case (b.Folder == "") == (b.S3 == Bucket{}):
		r.failKey(backupPath, "needs one place for the backups; give either s3 or folder")
	case b.Keep < 1:
		r.fail(backupPath.key("keep"), "cannot be %d; keep 1 or more", b.Keep)
	case b.Folder == "":
		b.S3.check(r, backupPath.key("s3"))
	case !path.IsAbs(b.Folder) || strings.ContainsFunc(b.Folder, unprintable):
		r.fail(backupPath.key("folder"), "%s is not a full path; write it like /var/mnt/backups", quote(b.Folder))
	case m.onDataDisk(b.Folder):
		r.fail(backupPath.key("folder"), "%s is on a control plane's own data disk, and the backups would be lost with the machine; name shared storage, or use s3", quote(b.Folder))
	}
	r.checkSpan(backupPath.key("every"), b.Every, 30*time.Second, usualCertificateLife, "6h")
	for i, recipient := range b.Recipients {
		// It is not quoted, since it may be the secret key.
		if _, err := age.ParseRecipients(strings.NewReader(recipient)); err != nil {
			r.fail(backupPath.key("recipients").index(i), "is not a public key of age; give the age1... that age-keygen prints")
		}
	}
}

// onDataDisk reports whether any control plane has the folder on one of its disks.
func (m Manifest) onDataDisk(folder string) bool {
	return m.count(func(g group) bool {
		disks := m.roleMachine(g.role).Disks
		if g.node != "" {
			disks = m.nodeMachine(g.node).Disks
		}
		return g.plays(ControlPlane) && slices.ContainsFunc(sortedKeys(disks), func(name string) bool {
			return disks[name].Mount != "" && isWithin(path.Clean(folder), disks[name].Mount)
		})
	}) > 0
}

func (s Bucket) check(r *report, p keyPath) {
	u, err := url.Parse(s.URL)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || len(u.Path) < 2 || path.Clean(u.Path) != u.Path || u.User != nil || u.RawQuery+u.Fragment != "" {
		r.fail(p.key("url"), "is not the URL of a bucket; write it like https://s3.example.com/BUCKET/PREFIX, with no login")
	}
	if s.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(s.CA)) {
		r.fail(p.key("ca"), "holds no certificate in PEM; paste the CA's, from BEGIN to END")
	}
}
