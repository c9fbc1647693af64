package keyring

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	// version is the format of the keys, in the folder and in an export.
	version = 1
	// caLife is long because user-data pins the CA and must not go stale.
	caLife  = 100 * 365 * 24 * time.Hour
	keySize = 32
)

// keys is one file, so that a folder is never half made. An export is the same
// with parts left out.
type keys struct {
	Version int `json:"version"`
	// CA is the certificate that the pin names.
	CA       string              `json:"ca"`
	Server   *ServerKeys         `json:"server,omitempty"`
	Renderer *protocol.RenderKey `json:"renderer,omitempty"`
	Operator *pki.Pair           `json:"operator,omitempty"`
}

// ServerKeys are what the rendezvous needs. All else can be made from them.
type ServerKeys struct {
	// CA signs for the rendezvous, its nodes and its operators.
	CA pki.Pair `json:"ca"`
	// PeerCA signs for the store's members. It is apart because etcd trusts
	// every certificate of its CA.
	PeerCA pki.Pair `json:"peerCA"`
	// Seal encrypts the store's records.
	Seal []byte `json:"seal"`
	// Enrol is the root of all enrolment credentials.
	Enrol []byte `json:"enrol"`
	// Formed notes outside the store that a cluster exists, so that a lost or
	// mistaken store cannot lead to a second one.
	Formed bool `json:"formed,omitempty"`
	// Founding names the only machines that may get these keys from this folder. It is noted before any does.
	Founding protocol.Founding `json:"founding,omitzero"`
}

func newKeys(now time.Time) (keys, error) {
	ca, err := pki.NewAuthority("kiln-rendezvous", now, caLife)
	if err != nil {
		return keys{}, err
	}
	peerCA, err := pki.NewAuthority("kiln-store", now, caLife)
	if err != nil {
		return keys{}, err
	}
	server := &ServerKeys{CA: ca, PeerCA: peerCA, Seal: randomKey(), Enrol: randomKey()}
	return keys{Version: version, CA: ca.Certificate, Server: server, Renderer: new(server.RenderKey(1))}, nil
}

func randomKey() []byte {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // It never fails.
	return key
}

func (k keys) encode() ([]byte, error) {
	data, err := json.MarshalIndent(k, "", "  ")
	return append(data, '\n'), err
}

func decodeKeys(data []byte) (keys, *x509.Certificate, error) {
	var head struct {
		Version int `json:"version"`
	}
	if json.Unmarshal(data, &head) != nil || head.Version < 1 {
		return keys{}, nil, errors.New("it is damaged, or is not Kiln's state")
	}
	if head.Version > version {
		return keys{}, nil, fmt.Errorf("it has format %d and this Kiln reads up to %d; use a newer Kiln", head.Version, version)
	}
	var k keys
	var ca *x509.Certificate
	err := json.Unmarshal(data, &k)
	if err == nil {
		ca, err = k.check()
	}
	if err != nil {
		return keys{}, nil, fmt.Errorf("it is damaged: %w", err)
	}
	return k, ca, nil
}

func (k keys) check() (*x509.Certificate, error) {
	ca, err := pki.ParseCertificate(k.CA)
	if err != nil {
		return nil, err
	}
	if s := k.Server; s != nil {
		if len(s.Seal) != keySize || len(s.Enrol) != keySize || s.CA.Certificate != k.CA {
			return nil, errors.New("the server's keys are incomplete")
		}
		for _, pair := range []pki.Pair{s.CA, s.PeerCA} {
			if _, err := pki.ParseAuthority(pair); err != nil {
				return nil, err
			}
		}
	}
	if k.Renderer != nil && len(k.Renderer.Key) != keySize {
		return nil, errors.New("the renderer's key is incomplete")
	}
	if k.Operator != nil {
		if _, err := k.Operator.TLS(); err != nil {
			return nil, err
		}
	}
	return ca, nil
}
