package export

import (
	"context"
	"io"
	"sync"

	"spoor/schema"
)

// lineFile is a text file to which part writers append complete lines.
type lineFile struct {
	mu sync.Mutex
	w  io.Writer
}

func (*lineFile) finish(context.Context) error { return nil }

type linesPart struct {
	*lineFile
	text []byte
}

// Write buffers text. The caller must end the line before the next flush.
func (p *linesPart) Write(text []byte) (int, error) {
	p.text = append(p.text, text...)
	return len(text), nil
}

func (p *linesPart) flushIfFull(ctx context.Context) error {
	if len(p.text) < 256<<10 {
		return nil
	}
	return p.flush(ctx)
}

func (p *linesPart) flush(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := p.w.Write(p.text)
	p.text = p.text[:0]
	return err
}

// NewJSONLinesTarget returns a target that writes events in their original, re-ingestable form, or if enriched in timeline form with
// entity_key.
func NewJSONLinesTarget(w io.Writer, s *schema.Schema, enriched bool) Target {
	return &jsonLinesTarget{lineFile{w: w}, s, enriched}
}

type jsonLinesTarget struct {
	lineFile
	schema   *schema.Schema
	enriched bool
}

type jsonPart struct {
	linesPart
	format *jsonLinesTarget
}

func (j *jsonLinesTarget) newPartWriter() partWriter {
	return &jsonPart{linesPart{lineFile: &j.lineFile}, j}
}

func (p *jsonPart) addEvents(ctx context.Context, key string, events []*schema.Event) error {
	for _, e := range events {
		if p.format.enriched {
			p.text = p.format.schema.AppendJSON(p.text, e)
			p.text = append(append(append(p.text[:len(p.text)-1], `,"entity_key":"`...), key...), "\"}\n"...)
		} else {
			p.text = append(p.format.schema.AppendOriginalJSON(p.text, e), '\n')
		}
		if err := p.flushIfFull(ctx); err != nil {
			return err
		}
	}
	return nil
}
