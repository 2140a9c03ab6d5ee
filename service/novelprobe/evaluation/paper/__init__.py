"""The experiments of the NovelProbe paper, on any model."""
