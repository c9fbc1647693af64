package manifests

import (
	"slices"
	"time"
)

const (
	// usualCertificateLife is kubeadm's and the controller manager's own.
	usualCertificateLife = 365 * 24 * time.Hour
	// leastCertificateLife leaves time to renew with a controller manager that is restarting.
	leastCertificateLife = 2 * time.Minute
	leastSilence         = 30 * time.Second
)

// Life is how long the certificates of the cluster's machines last.
func (c Cluster) Life() time.Duration {
	if d, err := time.ParseDuration(c.CertificateLife); err == nil {
		return d
	}
	return usualCertificateLife
}

// KubeletLife is how long those last that the controller manager signs.
func (c Cluster) KubeletLife() time.Duration {
	if d, err := time.ParseDuration(c.ControllerManager.Args["cluster-signing-duration"]); err == nil {
		return d
	}
	return c.Life()
}

// Patience is ForgetAfter, or zero for a role whose machines are never forgotten.
func (role Role) Patience() time.Duration {
	d, _ := time.ParseDuration(role.ForgetAfter) // The check reports it.
	return d
}

func (r *report) checkSpan(p keyPath, text string, least, most time.Duration, example string) {
	if d, err := time.ParseDuration(text); text != "" && (err != nil || d < least || d > most) {
		r.fail(p, "%s is not a length of time from %s to %.0fh; write it with its unit, like %s", quote(text), least, most.Hours(), example)
	}
}

func (role Role) checkForgetAfter(r *report, p keyPath) {
	r.checkSpan(p, role.ForgetAfter, leastSilence, usualCertificateLife, "30m")
	if role.ForgetAfter != "" && slices.ContainsFunc(role.Runs, func(d Duty) bool { return d != Worker }) {
		r.fail(p, "is only for a role that runs worker and nothing else; remove other machines with kiln node remove")
	}
}
