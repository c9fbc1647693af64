package osimage

import (
	"encoding/base64"
	"fmt"
	"strings"
)

// InstallerWordsPath is a file in the network installer's initrd, read as the start of its
// kernel command line. It holds what is too long for that line, or should not be shown.
const InstallerWordsPath = "/install.words"

const (
	// fromRegistry is the value of keyInstall in an installer that holds no disk.
	fromRegistry = "registry"

	keyInstallImage = "kiln.install.image"
	keyInstallCA    = "kiln.install.ca"
	keyInstallLogin = "kiln.install.login"
	keyInstallKey   = "kiln.install.key"
	keyInstallHTTP  = "kiln.install.plain-http"
)

// Registry tells an installer where to fetch the image. The byte values are written in base64.
type Registry struct {
	// Image is a reference with a digest.
	Image string
	// CA and Key are the content of PEM files: the registry's CA, and the signer's public key.
	CA, Key []byte
	// Login is USER:PASSWORD.
	Login     []byte
	PlainHTTP bool
}

// RegistryCmdline returns the words that make a kernel image a network installer,
// and those for InstallerWordsPath.
func (i Install) RegistryCmdline() (open []string, hidden string) {
	r := i.Registry
	open = []string{keyInstall + "=" + fromRegistry, keyInstallImage + "=" + r.Image}
	if i.Disk != "" {
		open = append(open, keyInstallDisk+"="+i.Disk)
	}
	if i.Wipe {
		open = append(open, keyInstallWipe+"=yes")
	}
	if r.PlainHTTP {
		open = append(open, keyInstallHTTP+"=yes")
	}
	var words strings.Builder
	for _, v := range r.encoded() {
		if len(*v.value) > 0 {
			fmt.Fprintf(&words, "%s=%s\n", v.key, base64.StdEncoding.EncodeToString(*v.value))
		}
	}
	return open, words.String()
}

type encodedWord struct {
	key   string
	value *[]byte
}

func (r *Registry) encoded() []encodedWord {
	return []encodedWord{{keyInstallCA, &r.CA}, {keyInstallKey, &r.Key}, {keyInstallLogin, &r.Login}}
}

// set passes over a key that is not the registry's.
func (r *Registry) set(key, value string) (err error) {
	if key == keyInstallHTTP {
		r.PlainHTTP = value == "yes"
	}
	for _, v := range r.encoded() {
		if key != v.key {
			continue
		}
		// An unset variable in a script must not turn verification off.
		if *v.value, err = base64.StdEncoding.DecodeString(value); err != nil || value == "" {
			return fmt.Errorf("%s on the kernel command line is empty or not base64; make its value with base64 -w0", key)
		}
	}
	return nil
}
