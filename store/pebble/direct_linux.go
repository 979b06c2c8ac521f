package pebble

import "golang.org/x/sys/unix"

// setDirect enables or disables O_DIRECT on fd, and reports whether the file system supports that.
func setDirect(fd uintptr, on bool) bool {
	flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0)
	if flags &^= unix.O_DIRECT; on {
		flags |= unix.O_DIRECT
	}
	if err == nil {
		_, err = unix.FcntlInt(fd, unix.F_SETFL, flags)
	}
	return err == nil
}
