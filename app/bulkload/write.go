package bulkload

import (
	"context"
	"io"
	"math"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"spoor/bitmap/dictionary"
	"spoor/internal/table"
	"spoor/query"
)

// WriteIDs streams the ids of members, one per line, after header unless that is empty.
func WriteIDs(ctx context.Context, rows *table.Writer, d *dictionary.Dictionary, members *roaring.Bitmap, header string) error {
	if header != "" {
		if err := rows.Write(header); err != nil {
			return err
		}
	}
	err := d.EachID(ctx, members, func(_ []dictionary.Ordinal, ids []string) error {
		for i := range ids {
			if err := rows.Write(ids[i : i+1]...); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return rows.Flush()
}

// WriteBitmap writes a set as a portable Roaring bitmap. It writes nothing if an id does not fit one.
func WriteBitmap(ctx context.Context, w io.Writer, d *dictionary.Dictionary, members *roaring.Bitmap, format Format, bits Bits) error {
	if err := bits.Check(); err != nil {
		return err
	}
	bitmap32, bitmap64 := roaring.New(), roaring64.New()
	if bits == Ordinals {
		if bitmap32 = members.Clone(); !bitmap32.IsEmpty() { // an empty bucket would fail other readers' validation
			bitmap64 = roaring64.Roaring32AsRoaring64(bitmap32)
		}
	} else if err := d.EachID(ctx, members, func(_ []dictionary.Ordinal, ids []string) error {
		for _, id := range ids {
			switch n, err := strconv.ParseUint(id, 10, 64); {
			case err != nil || len(id) > 1 && id[0] == '0':
				return query.NewInvalidError("the result has ids that are not unsigned integers, which a bitmap requires: request bits=ordinals, or CSV")
			case format == Roaring64:
				bitmap64.Add(n)
			case n > math.MaxUint32:
				return query.NewInvalidError("the result has ids that exceed 32 bits: request a 64-bit bitmap")
			default:
				bitmap32.Add(uint32(n))
			}
		}
		return nil
	}); err != nil {
		return err
	}
	var file interface {
		io.WriterTo
		RunOptimize()
	} = bitmap32
	if format == Roaring64 {
		file = bitmap64
	}
	file.RunOptimize()
	_, err := file.WriteTo(w)
	return err
}
