package keyring

import (
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
)

// OperatorDue reports whether an imported operator's certificate is past half of its life.
// That is early, since only a command renews it.
func (r *Keyring) OperatorDue(now time.Time) bool {
	if r.keys.Server != nil || r.keys.Operator == nil {
		return false
	}
	c, err := pki.ParseCertificate(r.keys.Operator.Certificate)
	return err == nil && now.Before(c.NotAfter) && c.NotAfter.Sub(now) < pki.Life(c)/2
}

// RenewOperator stores a new certificate for the operator's key.
func (r *Keyring) RenewOperator(certificate string) error {
	return r.update(func(k *keys) error {
		if k.Operator == nil {
			return r.lacks(Operator)
		}
		k.Operator = &pki.Pair{Certificate: certificate, Key: k.Operator.Key}
		return nil
	})
}
