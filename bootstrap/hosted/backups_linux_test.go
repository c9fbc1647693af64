package hosted

import (
	"strings"
	"testing"
)

func TestBackupsAreNotKeptInMemory(t *testing.T) {
	if err := checkMounted("/dev/shm", folder(t.TempDir())); err == nil || !strings.Contains(err.Error(), "in its memory") {
		t.Errorf("got %v", err)
	}
}
