package repair

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

const (
	kubeletDir = "/var/lib/kubelet"
	// shareOutPath holds the settings under which the kubelet last shared out processors and memory in this boot.
	shareOutPath = "/run/kiln/kubelet-share-out"
)

var (
	refusesCheckpoint = regexp.MustCompile(`(?m)^(panic: |.*"command failed"|.*"Failed to start ContainerManager").*(checkpoint|state file).*$`)
	shareOutSetting   = regexp.MustCompile(`(?i)cpu-?manager|memory-?manager|reserved|eviction-?hard`)
)

// KubeletRoot is where a kubelet with these flags keeps its checkpoints and records.
func KubeletRoot(flags string) string {
	dir := kubeletDir
	for flag := range strings.FieldsSeq(flags) {
		if value, ok := strings.CutPrefix(flag, "--root-dir="); ok {
			dir = value
		}
	}
	return dir
}

// Kubelet clears the way for the kubelet, whose unit gives it these flags. It rebuilds its checkpoints from the pods and containers.
func (s *Spares) Kubelet(start Start, flags string) error {
	errs := []error{s.Restore()}
	dir := s.Root + KubeletRoot(flags)
	refusal := refusesCheckpoint.FindString(start.LastWords)
	for _, path := range append(Glob(dir+"/*_state"), Glob(dir+"/device-plugins/*_checkpoint")...) {
		text, err := os.ReadFile(path)
		if damage := Unless(json.Valid(text), text); err == nil && damage != "" {
			err = s.Log.Discard(path, damage)
		} else if err == nil && names(refusal, filepath.Base(path)) {
			err = s.Log.Discard(path, "refused by the kubelet")
		}
		errs = append(errs, err)
	}
	// One that was too new to have a copy. The kubelet asks for another.
	serving := s.Root + kubeletDir + "/pki/kubelet-server-current.pem"
	if text, err := os.ReadFile(serving); err == nil && len(pemKinds(text)) < 2 {
		errs = append(errs, s.Log.Discard(serving, Unless(false, text)))
	}
	return errors.Join(append(errs, s.forgetShares(flags))...)
}

// names reports whether a refusal is about a checkpoint. Only the DRA manager's has no file's name in it.
func names(refusal, checkpoint string) bool {
	return strings.Contains(refusal, checkpoint) || checkpoint == "dra_manager_state" && strings.Contains(strings.ToLower(refusal), "claiminfo")
}

// forgetShares drops the checkpoints of the CPU and memory managers when their settings change, since the kubelet
// would refuse them. So it does at a boot, which leaves nothing to remember and may bring other hardware.
func (s *Spares) forgetShares(flags string) error {
	config, _ := os.ReadFile(s.Root + kubeletDir + "/config.yaml") // The kubelet says what is wrong with it.
	values := topKeys(config)
	var settings []byte
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(values)), strings.Fields(flags)) {
		if shareOutSetting.MatchString(key) {
			settings = fmt.Appendln(settings, key, values[key])
		}
	}
	if last, err := os.ReadFile(s.Root + shareOutPath); err == nil && slices.Equal(last, settings) {
		return nil
	}
	for _, manager := range []string{"cpu", "memory"} {
		if err := os.RemoveAll(s.Root + KubeletRoot(flags) + "/" + manager + "_manager_state"); err != nil {
			return err
		}
	}
	_, err := host.WriteFile(s.Root+shareOutPath, settings, 0o600)
	return err
}
