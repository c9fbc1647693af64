// Package fat makes FAT volumes, and holds the format of their folders for package esp, which reads and changes them.
package fat

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"
	"unicode/utf16"
)

// A folder's content is a row of entries.
const (
	EntrySize = 32
	// Deleted is the first byte of an entry that is free again.
	Deleted = 0xe5
)

const (
	attrLabel    = 0x08
	attrLongName = 0x0f
	attrFolder   = 0x10
	attrArchive  = 0x20
)

var le = binary.LittleEndian

// Entry is a file or a folder, whose names take the bytes from Start to End of the folder that holds it.
type Entry struct {
	Name       string
	Start, End int
	Cluster    uint32
	Size       int64
	Folder     bool
}

// Entries lists the files and folders in the content of a folder.
func Entries(raw []byte) (list []Entry) {
	for at := 0; at < len(raw) && raw[at] != 0; at += EntrySize {
		b := raw[at:][:EntrySize]
		if b[0] == Deleted || b[11]&attrLabel != 0 {
			continue
		}
		e := Entry{
			Start: at, End: at + EntrySize, Cluster: uint32(le.Uint16(b[20:]))<<16 | uint32(le.Uint16(b[26:])),
			Size: int64(le.Uint32(b[28:])), Folder: b[11]&attrFolder != 0,
		}
		var long []uint16
		for n := byte(1); e.Start > 0; n++ {
			part := raw[e.Start-EntrySize : e.Start]
			if part[11] != attrLongName || part[0]&^lastLongEntry != n || part[13] != checksum(string(b[:11])) {
				break
			}
			for _, offset := range longNameOffsets {
				long = append(long, le.Uint16(part[offset:]))
			}
			e.Start -= EntrySize
		}
		if e.Name, _, _ = strings.Cut(string(utf16.Decode(long)), "\x00"); e.Name == "" {
			e.Name = strings.TrimSuffix(strings.TrimSpace(string(b[:8]))+"."+strings.TrimSpace(string(b[8:11])), ".")
		}
		list = append(list, e)
	}
	return list
}

// stamp holds an entry's times. The day of creation is also that of the last access.
type stamp struct{ createdDay, createdClock, writtenDay, writtenClock uint16 }

// stampOf gives the format's first day for a time that it cannot hold.
func stampOf(t time.Time) stamp {
	if t = t.UTC(); t.Year() < 1980 || t.Year() > 2107 {
		t = time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	day := uint16((t.Year()-1980)<<9 | int(t.Month())<<5 | t.Day())
	clock := uint16(t.Hour()<<11 | t.Minute()<<5 | t.Second()/2)
	return stamp{day, clock, day, clock}
}

func (s stamp) entry(short string, attr byte, cluster uint32, size int) []byte {
	e := append(fmt.Appendf(nil, "%-11.11s", short), attr, 0, 0)
	for _, field := range []uint16{s.createdClock, s.createdDay, s.createdDay, uint16(cluster >> 16), s.writtenClock, s.writtenDay, uint16(cluster)} {
		e = le.AppendUint16(e, field)
	}
	return le.AppendUint32(e, uint32(size))
}

// FileEntry returns a short entry with a blank name, and the format's first day as its dates.
func FileEntry(cluster uint32, size int) []byte {
	return stampOf(time.Time{}).entry("", attrArchive, cluster, size)
}
