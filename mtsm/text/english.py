"""The few English words that mark where a caption's nouns are."""

ARTICLES = {"a", "an", "the", "some", "two", "three", "his", "her", "their", "its"}
_LINKS_TEXT = (
    "in on at of with near next to by for from is are has have that while under over through "
    "down up along behind beside into onto across around inside outside as"
)
LINKS = set(_LINKS_TEXT.split())
_VERBS_TEXT = (  # Those that follow a noun and do not end in "ing".
    "sits sit stands lays lies rests hangs holds plays walks runs rides looks wears parked filled "
    "covered topped perched mounted attached dressed made displayed stacked full"
)
VERBS = set(_VERBS_TEXT.split())
_COLOURS_TEXT = (  # Those that are things too.
    "orange violet lavender lilac teal salmon lime olive chocolate rose peach plum rust chestnut "
    "mint coral fuchsia sand"
)
COLOURS = set(_COLOURS_TEXT.split())
