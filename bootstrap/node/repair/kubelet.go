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
	// shareOutPath and a manager's name hold the settings under which that last shared out processors or memory in this boot.
	shareOutPath = "/run/kiln/kubelet-share-out-"
)

var (
	refusesCheckpoint = regexp.MustCompile(`(?m)^(panic: |.*"command failed"|.*"Failed to start ContainerManager").*(checkpoint|state file).*$`)
	// shareOutSettings match a flag, or a key and its value. Their groups are what a manager's checkpoint depends on.
	shareOutSettings = map[string]*regexp.Regexp{
		"cpu":    regexp.MustCompile(`(?is)^-*(?:((?:cpu-?manager-?policy|reserved-?(?:system)?cpus).*)|((?:kube|system)-?reserved)[ =].*?\bcpu\W+([\w.]+))`),
		"memory": regexp.MustCompile(`(?is)^-*((?:memory-?manager|reserved-?memory).*)`),
	}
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

// forgetShares drops the checkpoint of the CPU or the memory manager when its own settings change, since the kubelet
// would refuse it. So it does at a boot, which leaves nothing to remember and may bring other hardware.
func (s *Spares) forgetShares(flags string) error {
	config, _ := os.ReadFile(s.Root + kubeletDir + "/config.yaml") // The kubelet says what is wrong with it.
	values := topKeys(config)
	for manager, matters := range shareOutSettings {
		var settings []byte
		for _, key := range slices.Concat(slices.Sorted(maps.Keys(values)), strings.Fields(flags)) {
			if found := matters.FindStringSubmatch(key + " " + values[key]); found != nil {
				settings = fmt.Appendln(settings, found[1:])
			}
		}
		record := s.Root + shareOutPath + manager
		if last, err := os.ReadFile(record); err == nil && slices.Equal(last, settings) {
			continue
		}
		if err := os.RemoveAll(s.Root + KubeletRoot(flags) + "/" + manager + "_manager_state"); err != nil {
			return err
		}
		if _, err := host.WriteFile(record, settings, 0o600); err != nil {
			return err
		}
	}
	return nil
}
