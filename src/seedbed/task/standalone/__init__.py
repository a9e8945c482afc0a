"""Scripts that prepare an export's inputs. An export carries one, so they import no Seedbed."""
