//go:build linux

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// newCommand drops the caller's SPOOR_ variables, which could name a production store.
func (en *environment) newCommand(args ...string) *exec.Cmd {
	binary, _ := filepath.Abs(en.Binary) // if Abs fails, Start reports the error
	cmd := exec.CommandContext(en.ctx, binary, args...)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SPOOR_") })
	cmd.Dir, cmd.Env = en.directory, slices.Concat(inherited, en.env, []string{"SPOOR_STORE=" + en.store, "SPOOR_LIBRARY=" + en.library})
	return cmd
}

// recordPeakMemory reads /proc, since the peak in a child's rusage starts from its parent's.
func (c *cost) recordPeakMemory(pid int) {
	if process, err := procfs.NewProc(pid); err == nil { // the process may have exited
		status, _ := process.NewStatus()
		c.PeakMB = max(c.PeakMB, float64(status.VmHWM)/1e6)
	}
}

// runCommand runs spoor with args, adds its cost to the step's, and returns its standard output.
func (en *environment) runCommand(args ...string) ([]byte, error) {
	var out, stderr bytes.Buffer
	cmd := en.newCommand(append([]string{"--json"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &stderr
	startTime, exited := time.Now(), make(chan error)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() { exited <- cmd.Wait() }()
	for tick := time.Tick(5 * time.Millisecond); ; {
		select {
		case <-tick:
			en.cost.recordPeakMemory(cmd.Process.Pid)
		case err := <-exited:
			if err != nil {
				return nil, fmt.Errorf("spoor %s: %w: %.1000s%.1000s", args[0], err, &stderr, &out)
			}
			en.cost.Wall += time.Since(startTime).Seconds()
			en.cost.CPU += (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
			return out.Bytes(), nil
		}
	}
}

// server is a running `spoor serve`.
type server struct {
	cmd          *exec.Cmd
	url, gateway string
	log          chan string // the channel that receives the whole log after the process exits
}

// startServer records the startup time as the step's cost.
func (en *environment) startServer() error {
	cmd := en.newCommand("serve", "--listen=127.0.0.1:0", "--gateway=127.0.0.1:0", "--maintain-every=0", "--log-format=json",
		"--notify=bench="+en.webhookURL)
	pipe, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	startTime := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	v, ready := &server{cmd: cmd, log: make(chan string, 1)}, make(chan struct{})
	go func() {
		var all strings.Builder
		for lines := bufio.NewScanner(pipe); lines.Scan(); {
			fmt.Fprintln(&all, lines.Text())
			var entry struct{ Msg, Address string }
			switch _ = json.Unmarshal(lines.Bytes(), &entry); entry.Msg { // a fatal error is plain text
			case "the gateway is open":
				v.gateway = entry.Address
			case "serving":
				v.url = "http://" + entry.Address
				close(ready)
			}
		}
		v.log <- all.String()
	}()
	select {
	case log := <-v.log:
		return errors.Join(fmt.Errorf("spoor serve: %s", log), cmd.Wait())
	case <-ready:
	}
	en.server, en.cost.Wall = v, time.Since(startTime).Seconds()
	en.cost.recordPeakMemory(cmd.Process.Pid)
	en.cost.CPU, err = v.readCPUSeconds()
	return err
}

func (en *environment) stopServer() error {
	v := en.server
	if v == nil {
		return nil
	}
	en.server = nil
	_ = v.cmd.Process.Signal(syscall.SIGTERM) // if the process has exited, Wait reports why
	log := <-v.log
	if err := v.cmd.Wait(); err != nil {
		return fmt.Errorf("spoor serve: %w: %.2000s", err, log)
	}
	return nil
}

// readCPUSeconds reads the clock_getcpuclockid(3) clock, since /proc has only 10 ms resolution.
func (s *server) readCPUSeconds() (float64, error) {
	var t unix.Timespec
	err := unix.ClockGettime(int32(^s.cmd.Process.Pid<<3|2), &t)
	return time.Duration(t.Nano()).Seconds(), err
}

// waitUntilIdle measures background work, until the server uses under 2% of a core for one pollInterval.
func waitUntilIdle(s *environment) error {
	const pollInterval = 500 * time.Millisecond
	s.cost.Units = s.records
	return s.measureServer(func() error {
		for before := 0.0; ; time.Sleep(pollInterval) {
			now, err := s.server.readCPUSeconds()
			if err != nil || now-before < pollInterval.Seconds()/50 {
				return err
			}
			before = now
		}
	})
}

// measureServer sets the step's cost to the server's resource use during work.
func (en *environment) measureServer(work func() error) error {
	pid := en.server.cmd.Process.Pid
	resetErr := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0) // writing to clear_refs resets VmHWM
	before, err := en.server.readCPUSeconds()
	startTime := time.Now()
	if err := errors.Join(resetErr, err, work()); err != nil {
		return err
	}
	en.cost.Wall = time.Since(startTime).Seconds()
	en.cost.recordPeakMemory(pid)
	after, err := en.server.readCPUSeconds()
	en.cost.CPU = after - before
	return err
}
