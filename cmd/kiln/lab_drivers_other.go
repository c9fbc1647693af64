//go:build !linux

package main

import (
	"context"
	"errors"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/builder/dist/output"
)

var errNoLab = errors.New("a lab runs only on Linux; use a Linux VM, or boot the image that kiln build writes")

func usableDrivers(lab.Kind, string) ([]lab.Kind, error) { return nil, errNoLab }
func newLabDriver(*lab.Lab) (lab.Driver, error)          { return nil, errNoLab }
func execInNode(*lab.Lab, string, []string) error        { return errNoLab }
func labNamespaces(*lab.Lab) uintptr                     { return 0 }
func sweepLab(*lab.Lab) error                            { return nil }

func choosePlatform(context.Context, []lab.Kind, output.Result, func(string, ...any)) (lab.Platform, string) {
	return lab.Platform{}, ""
}
