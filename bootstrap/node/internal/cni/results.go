// Package cni reads what the container runtime keeps of each pod's network, whichever plugin made it.
// The API learns of that only once the pod runs.
package cni

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
)

// ResultsDir is where containerd's libcni keeps the result of each pod's network, which it writes before the pod's first container starts.
const ResultsDir = "/var/lib/cni/results"

// Result is a pod's network. It outlives a reboot, and its links and its NetNS do not.
type Result struct {
	Namespace, Name, UID string
	// NetNS is the path of the pod's network namespace.
	NetNS string
	// Links are those on the node's side.
	Links     []string
	Addresses []netip.Addr
}

// Read returns the text of each result in a folder.
func Read(dir string) (results [][]byte, err error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		results = append(results, text)
	}
	return results, nil
}

// Parse gives the zero Result for one that is half written.
func Parse(text []byte) (r Result) {
	var cached struct {
		NetNS   string
		CNIArgs [][2]string
		Result  struct {
			Interfaces []struct{ Name, Sandbox string }
			IPs        []struct{ Address netip.Prefix }
		}
	}
	if json.Unmarshal(text, &cached) != nil {
		return r
	}
	args := map[string]string{}
	for _, pair := range cached.CNIArgs {
		args[pair[0]] = pair[1]
	}
	r.Namespace, r.Name, r.UID, r.NetNS = args["K8S_POD_NAMESPACE"], args["K8S_POD_NAME"], args["K8S_POD_UID"], cached.NetNS
	for _, link := range cached.Result.Interfaces {
		if link.Sandbox == "" {
			r.Links = append(r.Links, link.Name)
		}
	}
	for _, ip := range cached.Result.IPs {
		if ip.Address.IsValid() {
			r.Addresses = append(r.Addresses, ip.Address.Addr().Unmap())
		}
	}
	return r
}
