package firstboot

import (
	"fmt"
	"strings"
	"testing"
)

func TestFollowUp(t *testing.T) {
	for config, want := range map[string]string{
		`{"storage": {"files": [{"path": "/etc/a"}]}, "kernelArguments": {}}`: "[]",
		`{"systemd": {"units": [{"name": "a.service", "enabled": true}, {"name": "b@.service", "enabled": true}, {"name": "c.timer", "enabled": false}, {"name": "d.service"}]}}`: "[[systemctl stop --no-block -- c.timer] [systemctl daemon-reload] " +
			"[systemctl enable -- a.service] [systemctl enable -- b@.service] [systemctl disable -- c.timer] [systemctl start --no-block -- a.service]]",
		`{"systemd": {"units": [{"name": "absent.service", "enabled": false}, {"name": "e.service", "mask": true}]}}`: "[[systemctl stop --no-block -- e.service] [systemctl daemon-reload]]",
	} {
		c, err := parseConfig([]byte(config))
		if got := c.followUp(func(unit string) bool { return unit != "absent.service" }); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v", config, got, err)
		}
	}
	for _, config := range []string{
		`{"storage": {"disks": [{}]}}`, `{"storage": {"filesystems": [{}]}}`, `{"storage": {"luks": [{}]}}`, `{"storage": {"raid": [{}]}}`,
		`{"kernelArguments": {"shouldExist": ["a"]}}`, `{"kernelArguments": {"shouldNotExist": ["a"]}}`,
	} {
		if _, err := parseConfig([]byte(config)); err == nil || !strings.Contains(err.Error(), "are the image's") {
			t.Errorf("%s: got %v", config, err)
		}
	}
}
