package livelabel

import (
	"context"
	"encoding/json"

	"spoor/store"
)

// OwnsRow reports whether a Control row names revisions of labels, which are invalid in a restored store.
func OwnsRow(row []byte) bool { return store.GetRowName(row) == stateRowName }

// ForEachCell visits the Control cells that, with BindRestoredLabels, restore the live labels.
func (s *Service) ForEachCell(ctx context.Context, visit func(store.Cell) error) error {
	states, err := s.readBoundStates(ctx)
	if err != nil {
		return err
	}
	for _, st := range states {
		if st.Revision = ""; st.Pending != nil && !st.Pending.IsApplied { // the next refresh finds its changes again
			st.Pending = nil
		}
		encoded, err := json.Marshal(st)
		if err == nil {
			err = visit(store.Cell{Row: getStateRow(), Column: []byte(st.name), Value: encoded})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// BindRestoredLabels gives each restored state the revision of its restored label.
func (s *Service) BindRestoredLabels(ctx context.Context) error {
	states, err := s.readLiveStates(ctx)
	if err != nil {
		return err
	}
	revisions, err := s.Querier.ListLabelRevisions(ctx)
	for i := 0; i < len(states) && err == nil; i++ {
		states[i].Revision = revisions[states[i].name]
		err = s.writeState(ctx, states[i])
	}
	return err
}
