package cni

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Follow calls changed once it listens, and then whenever a result or a link may have changed. It returns when it no longer listens.
func Follow(ctx context.Context, dir string, changed func()) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	results, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("inotify: %w", err)
	}
	files := os.NewFile(uintptr(results), "inotify")
	defer files.Close()
	if _, err := unix.InotifyAddWatch(results, dir, unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO|unix.IN_DELETE); err != nil {
		return fmt.Errorf("inotify on %s: %w", dir, err)
	}
	// A link that another program makes has no result here.
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("netlink: %w", err)
	}
	links := os.NewFile(uintptr(socket), "netlink")
	defer links.Close()
	if err := unix.Bind(socket, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		return fmt.Errorf("netlink: %w", err)
	}
	changed()

	readers, ctx := errgroup.WithContext(ctx)
	for _, events := range []*os.File{files, links} {
		defer context.AfterFunc(ctx, func() { events.Close() })()
		readers.Go(func() error {
			for buffer := make([]byte, 4096); ; changed() {
				// What an event says does not matter, nor whether some were lost.
				if _, err := events.Read(buffer); err != nil && !errors.Is(err, unix.ENOBUFS) {
					return err
				}
				if _, err := os.Stat(dir); err != nil {
					return err
				}
			}
		})
	}
	return readers.Wait()
}
