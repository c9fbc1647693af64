//go:build !linux

package stage

import (
	"errors"
	"os"
)

func createUnnamed(string, string) (*os.File, bool) { return nil, false }

func link(*os.File, string) error { return errors.ErrUnsupported }

func evict(string) {}
