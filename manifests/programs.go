package manifests

import (
	"regexp"
	"strings"
	"time"
)

// LeaderElection times the lease of the controller manager and the scheduler.
type LeaderElection struct {
	// LeaseDuration is how long others wait for a silent leader. Kubernetes' default is 15s.
	LeaseDuration string `json:"leaseDuration,omitempty"`
	// RenewDeadline is how long a leader tries to renew. It defaults to two thirds of the lease.
	RenewDeadline string `json:"renewDeadline,omitempty"`
	// RetryPeriod is the pause between tries. It defaults to a fifth of the deadline.
	RetryPeriod string `json:"retryPeriod,omitempty"`
}

// complete keeps the proportions of Kubernetes' defaults.
func (l *LeaderElection) complete() {
	if *l == (LeaderElection{}) {
		return
	}
	follow := func(text *string, byDefault time.Duration) time.Duration {
		if *text == "" {
			*text = byDefault.Round(time.Millisecond).String()
		}
		d, _ := time.ParseDuration(*text) // The check reports it.
		return d
	}
	follow(&l.RetryPeriod, follow(&l.RenewDeadline, follow(&l.LeaseDuration, 15*time.Second)/3*2)/5)
}

var gateName = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)

// checkPrograms checks what is set on several of Kubernetes' programs at once.
func (c Cluster) checkPrograms(r *report, p keyPath) {
	for _, name := range sortedKeys(c.FeatureGates) {
		if !gateName.MatchString(name) {
			r.failKey(p.key("featureGates", name), "%s is not a feature gate's name; write Name: true or Name: false", quote(name))
		}
	}
	if c.LogLevel < 0 || c.LogLevel > 10 {
		r.fail(p.key("logLevel"), "%d is not a log level; use 0 to 10", c.LogLevel)
	}
	if c.CloudProvider != "" && c.CloudProvider != "external" {
		r.fail(p.key("cloudProvider"), "Kubernetes has no built-in cloud providers any more; write external, and install the cloud's controller manager")
	}
	if c.LeaderElection != (LeaderElection{}) {
		c.LeaderElection.check(r, p.key("leaderElection"))
	}
	c.checkFlagsAgainstKeys(r, p)
}

func (l LeaderElection) check(r *report, p keyPath) {
	parse := func(key, text string) time.Duration {
		d, err := time.ParseDuration(text)
		if (err != nil || d <= 0) && r.given(p.key(key)) {
			r.fail(p.key(key), "%s is not a length of time; write it with its unit, like 30s", quote(text))
		}
		return d
	}
	lease, renew, retry := parse("leaseDuration", l.LeaseDuration), parse("renewDeadline", l.RenewDeadline), parse("retryPeriod", l.RetryPeriod)
	switch {
	case !r.sound(p):
	case lease < time.Second:
		r.fail(p.key("leaseDuration"), "a lease counts whole seconds; use 1s or more")
	case lease <= renew:
		r.fail(p.key("renewDeadline"), "must be shorter than the lease of %s; lower it, or raise leaseDuration", lease)
	case renew <= retry+retry/5:
		r.fail(p.key("retryPeriod"), "leaves no time for a second try within the deadline of %s; lower it", renew)
	}
}

// checkFlagsAgainstKeys refuses a flag that would undo what a key sets.
func (c Cluster) checkFlagsAgainstKeys(r *report, p keyPath) {
	a, timed := c.APIServer, c.LeaderElection != LeaderElection{}
	const leaseFlags = "leader-elect-lease-duration leader-elect-renew-deadline leader-elect-retry-period"
	args := map[string]map[string]string{"apiServer": a.Args, "controllerManager": c.ControllerManager.Args, "scheduler": c.Scheduler.Args}
	for _, rule := range []struct {
		program, key string
		set          bool
		// prefixes are those of the flags.
		prefixes string
	}{
		{"apiServer", "apiServer.audit", a.Audit.Enabled, "audit-log-path audit-log-max audit-policy-file"},
		{"apiServer", "apiServer.authorizationModes", len(a.AuthorizationModes) > 0, "authorization-mode authorization-config"},
		{"apiServer", "apiServer.certificates", len(a.Certificates) > 0, "tls-sni-cert-key"},
		{"apiServer", "apiServer.oidc", len(a.OIDC) > 0, "oidc- authentication-config"},
		{"apiServer", "apiServer.podSecurity", !a.PodSecurity.IsZero(), "admission-control-config-file"},
		{"apiServer", "network.services", true, "service-cluster-ip-range"},
		{"controllerManager", "network", true, "node-cidr-mask-size cluster-cidr service-cluster-ip-range"},
		{"controllerManager", "certificateLife", c.CertificateLife != "", "cluster-signing-duration"},
		{"controllerManager", "leaderElection", timed, leaseFlags},
		{"scheduler", "leaderElection", timed, leaseFlags},
	} {
		for _, flag := range sortedKeys(args[rule.program]) {
			for prefix := range strings.FieldsSeq(rule.prefixes) {
				if rule.set && strings.HasPrefix(flag, prefix) {
					r.failKey(p.key(rule.program, "args", flag), "clashes with what cluster.%s sets; say it there, and remove the flag", rule.key)
				}
			}
		}
	}
	if _, own := a.Args["encryption-provider-config"]; own && a.Encryption.Provider == "secretbox" {
		r.failKey(p.key("apiServer", "args", "encryption-provider-config"), "would replace Kiln's encryption; to use your own, set cluster.apiServer.encryption.provider to none")
	}
}
