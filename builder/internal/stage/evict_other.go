//go:build !linux

package stage

func evict(string) {}
