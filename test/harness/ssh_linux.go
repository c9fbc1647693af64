package harness

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

// SSHKey is a person's.
type SSHKey struct{ ssh.Signer }

// NewSSHKey makes one.
func NewSSHKey(t testing.TB) SSHKey {
	_, private, err := ed25519.GenerateKey(nil)
	Must(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	Must(t, err)
	return SSHKey{signer}
}

// String is the line for sshKeys.
func (k SSHKey) String() string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(k.PublicKey())))
}

// SSH logs in to a container node from the lab's gateway. The connection ends with the test at the latest.
func (p *Project) SSH(node, account string, key SSHKey) (c *ssh.Client, err error) {
	machine, _ := p.Lab().Node(node)
	err = Inside(p.Network(), func() (err error) {
		c, err = ssh.Dial("tcp", net.JoinHostPort(machine.Address.String(), "22"), &ssh.ClientConfig{
			User: account, Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.InsecureIgnoreHostKey(), Timeout: 2 * time.Second,
		})
		return err
	})
	if err == nil {
		p.t.Cleanup(func() { c.Close() })
	}
	return c, err
}

// WantSSH waits until a login fails with an error that has the text, or succeeds if there is none.
func (p *Project) WantSSH(node, account string, key SSHKey, refusal string) (c *ssh.Client) {
	p.t.Helper()
	Eventually(p.t, 20*time.Second, account+"'s login on "+node+" to give "+cmp.Or(refusal, "a session"), func() (err error) {
		if c, err = p.SSH(node, account, key); err == nil && refusal != "" {
			return errors.Join(errors.New("it succeeds"), c.Close())
		} else if err != nil && refusal != "" && strings.Contains(err.Error(), refusal) {
			return nil
		}
		return err
	})
	return c
}
